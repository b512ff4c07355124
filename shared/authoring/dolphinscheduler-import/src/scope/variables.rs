//! Resolves `${name}` and `$[…]` placeholders in the scope of one task.

use super::Scope;
use crate::Result;
use crate::source::{LenientJson, Param};
use crate::text::Segment::{Date, Expression, Literal, Secret};
use crate::text::{Segment, Text, dates, format_path, is_word_char, to_operand};
use spyhop_formatting::quote_input;

/// Limits on the nesting depth of parameter references, and on the expanded size of a value.
const MAX_DEPTH: usize = 20;
const MAX_EXPANDED_BYTES: usize = 64 * 1024;
/// The maximum number of parameter references that one placeholder expands.
const MAX_EXPANSIONS: usize = 10_000;
/// The maximum number of upstream tasks that one output is read from.
const MAX_PRODUCERS: usize = 20;

/// Where a name is looked up, in order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Level {
    /// The task's own parameters.
    Local,
    /// The outputs of upstream tasks.
    Upstream,
    /// The workflow's parameters.
    Global,
}

/// A resolved placeholder.
#[derive(Clone, Debug)]
pub struct Placeholder {
    /// Its length in the source, in bytes.
    pub length: usize,
    pub name: String,
    pub value: Text,
    /// Its declared type where DolphinScheduler applies one, and otherwise empty.
    pub data_type: String,
}

impl Placeholder {
    /// The placeholder `${name}`, without a data type.
    fn new(name: &str, value: impl Into<Text>) -> Self {
        let length = name.len() + "${}".len();
        Self { length, name: name.into(), value: value.into(), data_type: String::new() }
    }
}

/// The state of one recursive placeholder resolution.
#[derive(Default)]
struct Resolution {
    /// The names being resolved. A name inside its own value refers to the next `Level`.
    stack: Vec<(String, Level)>,
    expansion_count: usize,
    /// Whether workflow parameters resolve to their defaults instead of a run's values.
    use_defaults: bool,
}

/// Returns `name` if `text` starts with `${name}`.
pub fn parse_variable_name(text: &str) -> Option<&str> {
    let rest = text.strip_prefix("${")?;
    let name = &rest[..rest.find(['{', '}', '\n'])?];
    rest[name.len()..].starts_with('}').then_some(name)
}

/// Returns the content of the `$[…]` that `text` starts with. `None` if it has no letter, and so is shell arithmetic.
fn parse_date_placeholder(text: &str) -> Option<&str> {
    let rest = text.strip_prefix("$[")?;
    let content = &rest[..rest[..rest.floor_char_boundary(200)].find([']', '[', '\n'])?];
    (rest[content.len()..].starts_with(']') && content.contains(char::is_alphabetic)).then_some(content)
}

impl Scope<'_> {
    /// Resolves the placeholder that `text` starts with. Returns `None` if there is none or it is undefined.
    pub fn resolve_placeholder(&mut self, text: &str) -> Result<Option<Placeholder>> {
        self.resolve_cached(text, Resolution::default())
    }

    /// Like [`Scope::resolve_placeholder`], but workflow parameters resolve to their defaults.
    pub fn resolve_with_defaults(&mut self, text: &str) -> Result<Option<Placeholder>> {
        self.resolve_cached(text, Resolution { use_defaults: true, ..Resolution::default() })
    }

    /// Like [`Scope::resolve_placeholder`], but declares an undefined name as a required parameter.
    pub fn resolve_or_declare(&mut self, text: &str) -> Result<Option<Placeholder>> {
        match (self.resolve_placeholder(text)?, parse_variable_name(text)) {
            (None, Some(name)) if !name.is_empty() => {
                self.state.undeclared_params.insert(name.into(), true);
                Ok(Some(Placeholder::new(name, Expression(self.declare_param(name)))))
            }
            (found, _) => Ok(found),
        }
    }

    fn resolve_cached(&mut self, text: &str, mut resolution: Resolution) -> Result<Option<Placeholder>> {
        let content = parse_variable_name(text).or_else(|| parse_date_placeholder(text));
        let Some(content) = content else { return Ok(None) };
        let key = (text[..content.len() + "${}".len()].to_owned(), resolution.use_defaults);
        if !self.placeholder_cache.contains_key(&key) {
            let found = self.resolve_uncached(text, &mut resolution)?;
            self.placeholder_cache.insert(key.clone(), found);
        }
        Ok(self.placeholder_cache[&key].clone())
    }

    pub fn expand_text(&mut self, text: &str) -> Result<Text> {
        self.expand_recursively(text, &mut Resolution::default())
    }

    /// Returns the value of the variable `name` in this scope, or `None` if it is undefined.
    pub fn resolve_variable(&mut self, name: &str) -> Result<Option<Text>> {
        Ok(self.look_up_variable(name, &mut Resolution::default())?.map(|found| found.value))
    }

    /// Adds a manual step if `text` starts with a `${name}`. The caller has found that `name` is undefined.
    pub fn report_undefined(&mut self, text: &str) {
        let name = parse_variable_name(text).unwrap_or_default();
        if !name.is_empty() && name.chars().all(|c| is_word_char(c) || c == '.') {
            self.add_manual_step(format!(
                "`${{{name}}}` is not defined in the workflow, and stays as written; if it is a project or startup \
                 parameter, declare it in DolphinScheduler and import again"
            ));
        }
    }

    fn expand_recursively(&mut self, mut rest: &str, resolution: &mut Resolution) -> Result<Text> {
        let mut text = Text::default();
        while let Some(offset) = rest.find('$') {
            text.push_str(&rest[..offset]);
            rest = &rest[offset..];
            let found = self.resolve_uncached(rest, resolution)?;
            if found.is_none() {
                self.report_undefined(rest);
            }
            let (length, value) = found.map_or((1, Text::literal("$")), |found| (found.length, found.value));
            text.append(value);
            rest = &rest[length..];
        }
        text.push_str(rest);
        Ok(text)
    }

    fn resolve_uncached(&mut self, text: &str, resolution: &mut Resolution) -> Result<Option<Placeholder>> {
        if let Some(name) = parse_variable_name(text) {
            return self.look_up_variable(name, resolution);
        }
        let Some(content) = parse_date_placeholder(text) else { return Ok(None) };
        let resolved = self.expand_recursively(content, resolution)?;
        let Some(date) = dates::translate_date(&resolved) else {
            let source = quote_input(&format!("$[{content}]"));
            self.add_manual_step(format!("{source} is not a date expression, and stays as written"));
            return Ok(None);
        };
        if let Some(note) = date.difference {
            self.add_difference(note);
        }
        self.state.uses_time = true;
        Ok(Some(Placeholder { name: date.name, ..Placeholder::new(content, Date(date.expression)) }))
    }

    /// Resolves the variable `name`. Returns `None` if it is undefined.
    fn look_up_variable(&mut self, name: &str, resolution: &mut Resolution) -> Result<Option<Placeholder>> {
        let source = &self.workflow.source;
        if source.secrets.contains(name) {
            let secret = self.require_secret(name, "that variable's value");
            return Ok(Some(Placeholder::new(name, Secret(secret))));
        }
        // If `name` occurs inside its own value, only the levels after the one being expanded are searched.
        let expanding_level =
            resolution.stack.iter().rfind(|(other, _)| other == name).map(|(_, level)| *level);
        let is_searched = |level| expanding_level < Some(level);
        let producers = if is_searched(Level::Upstream) { self.list_producers(name) } else { Vec::new() };
        // An empty local parameter declares that the task reads the upstream output of that name.
        if is_searched(Level::Local)
            && let Some(task) = self.get_task()
            && let Some(local) = task.locals.iter().rfind(|param| param.name == name && !param.is_output)
            && (producers.is_empty() || !local.value.is_empty())
        {
            let value = self.expand_param(local, Level::Local, resolution)?;
            let data_type = local.data_type.clone();
            return Ok(Some(Placeholder { data_type, ..Placeholder::new(name, value) }));
        }
        if let Some(Producer { param, .. }) = producers.first() {
            let value = Expression(self.build_output_expression(name, &producers, resolution)?);
            let data_type = param.data_type.clone();
            return Ok(Some(Placeholder { data_type, ..Placeholder::new(name, value) }));
        }
        let global = source.globals.iter().rfind(|param| param.name == name);
        let Some(global) = global.filter(|_| is_searched(Level::Global)) else {
            return Ok(self.resolve_built_in(name).map(|segment| Placeholder::new(name, segment)));
        };
        let default = self.expand_param(global, Level::Global, resolution)?;
        let param_path = format_path(&["params", &self.state.param_names.get_or_allocate(name)]);
        let value: Text = match &default.0[..] {
            _ if resolution.use_defaults => default,
            [Secret(_)] => default,
            _ if !is_computed(global) => Expression(param_path).into(),
            _ => Expression(format!("{param_path} or {}", default.to_expression()?)).into(),
        };
        let data_type = if global.data_type == "LIST" { "LIST" } else { "" }.to_owned();
        Ok(Some(Placeholder { data_type, ..Placeholder::new(name, value) }))
    }

    fn expand_param(&mut self, param: &Param, level: Level, resolution: &mut Resolution) -> Result<Text> {
        resolution.stack.push((param.name.clone(), level));
        resolution.expansion_count += 1;
        let limit_error = || format!("parameter `{}` refers to others too deeply or too often", param.name);
        if resolution.stack.len() > MAX_DEPTH || resolution.expansion_count > MAX_EXPANSIONS {
            return Err(limit_error());
        }
        let text = self.expand_recursively(&param.value, resolution)?;
        resolution.stack.pop();
        let size: usize = text.0.iter().flat_map(Segment::to_expression).map(|part| part.len()).sum();
        if size > MAX_EXPANDED_BYTES.max(3 * param.value.len()) { Err(limit_error()) } else { Ok(text) }
    }

    /// Builds an expression for the output `name`: the first non-empty value among `producers`, which are in reverse
    /// topological order, or else the workflow's parameter.
    fn build_output_expression(
        &mut self,
        name: &str,
        producers: &[Producer],
        resolution: &mut Resolution,
    ) -> Result<String> {
        if producers.len() > 1 {
            let rule = "the last in the file takes precedence, not the last to finish";
            self.add_difference(format!("several tasks output `{name}`: {rule}"));
        }
        let mut candidates = Vec::new();
        for Producer { task_index, key, param } in producers {
            let task_name = &self.workflow.task_names[*task_index];
            candidates.push(format_path(&["tasks", task_name, "outputs", key]));
            if !param.value.is_empty() {
                let value = self.expand_param(param, Level::Upstream, resolution)?.to_expression()?;
                let state = format_path(&["tasks", task_name, "state"]);
                candidates.push(format!("{} if {state} == 'succeeded' else ''", to_operand(&value)));
            }
        }
        resolution.stack.push((name.into(), Level::Upstream));
        let fallback = self.look_up_variable(name, resolution)?;
        resolution.stack.pop();
        candidates.extend(fallback.map(|found| found.value.to_expression()).transpose()?);
        let mut expression = candidates.remove(0);
        expression.extend(candidates.iter().map(|candidate| format!(" | default({candidate}, true)")));
        if candidates.last().is_none_or(|last| last.starts_with("tasks")) {
            expression.push_str(" | default('')");
        }
        Ok(expression)
    }

    /// Returns up to `MAX_PRODUCERS` upstream tasks that output `name`, in reverse topological order.
    fn list_producers(&self, name: &str) -> Vec<Producer> {
        let producers = self.producers.get(name).into_iter().flatten();
        let upstream_producers = producers.filter(|producer| self.is_upstream(producer.task_index));
        upstream_producers.take(MAX_PRODUCERS).cloned().collect()
    }

    /// Resolves a `system.…` variable. Returns `None` for any other `name`.
    fn resolve_built_in(&mut self, name: &str) -> Option<Segment> {
        let (task, settings) = (self.get_task(), &self.workflow.source.settings);
        let date = |expression: &str| Date(expression.into());
        let segment = match name.strip_prefix("system.")? {
            "biz.date" => date("date | shift(days=-1) | strftime('%Y%m%d')"),
            "biz.curdate" => date("date | strftime('%Y%m%d')"),
            "datetime" => date("time | strftime('%Y%m%d%H%M%S')"),
            "task.execute.path" => Literal(".".into()),
            "task.definition.name" => Literal(task?.name.clone()),
            "task.definition.code" => Literal(task?.code.clone()),
            "workflow.definition.name" => Literal(self.workflow.source.name.clone()),
            "workflow.definition.code" => Literal(self.workflow.source.code.clone()),
            "project.code" => Literal(settings.get_text("projectCode")),
            "project.name" => Literal(self.workflow.project.clone()),
            "workflow.instance.id" => Expression("run.id".into()),
            "task.instance.id" => Expression(format!("run.id ~ '-{}-' ~ run.attempt", self.task_index?)),
            _ => return None,
        };
        match &segment {
            Date(_) => self.state.uses_time = true,
            Expression(_) => self.add_difference(format!("`{name}` is text with the run id, not a number")),
            Literal(text) if text.is_empty() => {
                self.add_manual_step(format!("`{name}` is not in the file, and is empty"))
            }
            Literal(text) if text == "." => self.add_difference(format!("`{name}` is the relative path `.`")),
            _ => {}
        }
        Some(segment)
    }
}

/// Whether the default of `param` contains a placeholder, and so is computed for each run. Spyhop's defaults are
/// constant, so such a parameter is declared empty.
pub fn is_computed(param: &Param) -> bool {
    param.value.match_indices('$').any(|(offset, _)| {
        let rest = &param.value[offset..];
        parse_variable_name(rest).is_some() || (rest.starts_with("$[") && rest.contains(']'))
    })
}

/// A task that declares an output.
#[derive(Clone, Debug)]
pub struct Producer {
    pub task_index: usize,
    /// The output's name in Spyhop.
    pub key: String,
    pub param: Param,
}
