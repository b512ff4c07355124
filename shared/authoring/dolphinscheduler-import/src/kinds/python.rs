//! Translates PYTHON tasks. Each placeholder becomes a read of an environment variable, so no value runs as code.

use super::{read_script, register_outputs};
use crate::scope::{Bindings, Scope};
use crate::{Result, source::Task, text::is_word_char, yaml::Map};
use regex::{Captures, Regex, regex};
use std::collections::BTreeSet;

/// Python code that is added to a script in which a placeholder is part of a string literal.
const EXPAND_FUNCTION: &str = r#"

def ds_expand(text):
    """Puts the value of the environment variable NAME in the place of each $<NAME>."""
    return re.sub(r"\$<(\w+)>", lambda found: os.environ.get(found[1], found[0]), text)

"#;

pub fn translate_python(scope: &mut Scope, task: &Task) -> Result<Map> {
    let source = read_script(task)?;
    let output_names = register_outputs(scope, task, &source);
    let (output, bindings, imports) = Default::default();
    let mut scanner = Scanner { scope, rest: &source, output, bindings, imports };
    scanner.scan_script()?;
    let Scanner { mut output, imports, bindings, .. } = scanner;
    let mut prologue: String = imports.iter().map(|module| format!("import {module}\n")).collect();
    if !output_names.is_empty() {
        let names: Vec<_> = output_names.iter().map(|name| serde_json::json!(name).to_string()).collect();
        let module = crate::OUTPUTS_HELPER.trim_end_matches(".py");
        prologue.push_str(&format!("import {module}\n\n{module}.capture({})\n", names.join(", ")));
    }
    if imports.contains("re") {
        prologue.push_str(EXPAND_FUNCTION);
    }
    if !prologue.is_empty() {
        let future_imports = regex!(r"(?m)^from __future__ import (\([^)]*\)|.*).*\n").find_iter(&output);
        let offset = future_imports.last().map_or(0, |import| import.end());
        output.insert_str(offset, &(prologue + "\n"));
    }
    Ok(bindings.into_env_key().with("python", if output.contains('\n') { output + "\n" } else { output }))
}

struct Scanner<'a, 'b> {
    scope: &'a mut Scope<'b>,
    rest: &'a str,
    output: String,
    bindings: Bindings,
    imports: BTreeSet<&'static str>,
}

/// Matches the start of a string literal. Group 1 is its prefix, and group 2 its opening quotes.
fn match_string_start(text: &str) -> Option<Captures<'_>> {
    regex!(r#"^(?i:([rbuf]{0,2}))("""|'''|"|')"#).captures(text)
}

impl<'a> Scanner<'a, '_> {
    fn take_bytes(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.ceil_char_boundary(length));
        self.rest = rest;
        taken
    }

    fn scan_script(&mut self) -> Result<()> {
        let mut bracket_depth = 0_usize;
        while let Some(next) = self.rest.chars().next() {
            if match_string_start(self.rest).is_some() {
                // Inside brackets, line breaks and comments can also separate concatenated literals.
                let separator =
                    if bracket_depth == 0 { regex!(r"^([ \t]|\\\n)*") } else { regex!(r"^(\s|\\\n|#.*)*") };
                self.scan_string_literals(separator)?;
                continue;
            }
            if next == '$' && self.scan_unquoted_placeholder()? {
                continue;
            }
            let length = match next {
                '#' => self.rest.find('\n').unwrap_or(self.rest.len()),
                _ => self.rest.find(|c| !is_word_char(c)).unwrap_or(self.rest.len()).max(1),
            };
            bracket_depth += usize::from("([{".contains(next));
            bracket_depth = bracket_depth.saturating_sub(")]}".contains(next).into());
            let taken = self.take_bytes(length);
            self.output.push_str(taken);
        }
        Ok(())
    }

    /// Translates a placeholder outside strings, whose value was a Python literal. Returns whether it consumed one.
    fn scan_unquoted_placeholder(&mut self) -> Result<bool> {
        let Some(found) = self.scope.resolve_placeholder(self.rest)? else {
            self.scope.report_undefined(self.rest);
            return Ok(false);
        };
        let source = self.take_bytes(found.length);
        if self.output.ends_with(is_word_char) || self.rest.starts_with(is_word_char) {
            let error = format!("`{source}` is part of an identifier, and values are no longer code");
            self.output.push_str(&found.value.to_constant().ok_or(error)?);
        } else {
            let name = self.bindings.add(&found.name, &found.value)?;
            self.imports.extend(["ast", "os"]);
            self.output.push_str(&format!("ast.literal_eval(os.environ[\"{name}\"])"));
            self.scope
                .add_difference(format!("`{source}` is unquoted, so its value must be a Python literal"));
        }
        Ok(true)
    }

    /// Translates a sequence of adjacent string literals, which Python concatenates.
    fn scan_string_literals(&mut self, separator: &Regex) -> Result<()> {
        let (mut text, mut names, mut is_bytes) = (String::new(), Vec::new(), false);
        while let Some(start) = match_string_start(self.rest) {
            is_bytes |= start[1].contains(['b', 'B']);
            text.push_str(self.take_bytes(start[0].len()));
            while !self.rest.is_empty() && !self.rest.starts_with(&start[2]) {
                if let Some(found) = self.scope.resolve_placeholder(self.rest)? {
                    self.take_bytes(found.length);
                    let name = self.bindings.add(&found.name, &found.value)?;
                    text.push_str(&format!("$<{name}>"));
                    names.push(name);
                } else {
                    self.scope.report_undefined(self.rest);
                    let is_escape = self.rest.starts_with('\\') && !self.rest.starts_with("\\$");
                    text.push_str(self.take_bytes(1 + usize::from(is_escape)));
                }
            }
            text.push_str(self.take_bytes(start[2].len()));
            let separator_length = separator.find(self.rest).map_or(0, |separator| separator.end());
            if match_string_start(&self.rest[separator_length..]).is_none() {
                break;
            }
            text.push_str(self.take_bytes(separator_length));
        }
        if !names.is_empty() && self.output.ends_with(is_word_char) {
            self.output.push(' ');
        }
        let is_entire_literal = |name| text == format!("\"$<{name}>\"") || text == format!("'$<{name}>'");
        match &names[..] {
            [] => self.output.push_str(&text),
            [name] if is_entire_literal(name) => {
                self.imports.insert("os");
                self.output.push_str(&format!("os.environ[\"{name}\"]"));
            }
            _ => {
                self.imports.extend(["os", "re"]);
                let (decode, encode) = if is_bytes { (".decode()", ".encode()") } else { ("", "") };
                self.output.push_str(&format!("ds_expand({text}{decode}){encode}"));
            }
        }
        Ok(())
    }
}
