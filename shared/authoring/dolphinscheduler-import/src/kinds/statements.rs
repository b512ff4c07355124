//! Translates placeholders in SQL to `:name`, with `bind` or `identifiers`. Where SQL allows neither, only constants
//! and Spark's date variables are inlined, never a run's parameter values.

use super::identifiers::find_identifier;
use crate::scope::{Bindings, Scope, variables::Placeholder};
use crate::text::{Segment, Text, is_word_char};
use crate::{Result, source::value_to_text};
use indexmap::IndexSet;
use regex::regex;
use serde_json::Value;
use spyhop_task_kinds::sql::{Dialect, Token, tokenize};

pub struct SqlTranslator {
    dialect: Dialect,
    pub bind: Bindings,
    pub identifiers: Bindings,
    /// The dates that Spark SQL substitutes itself, through `--hivevar`, as `date_1`, `date_2` and so on.
    pub date_templates: IndexSet<String>,
}

impl SqlTranslator {
    pub fn new(dialect: Dialect) -> Self {
        let (bind, identifiers, date_templates) = Default::default();
        Self { dialect, bind, identifiers, date_templates }
    }

    fn is_spark_or_flink(&self) -> bool {
        matches!(self.dialect, Dialect::Spark | Dialect::Flink)
    }

    pub fn translate_sql(&mut self, scope: &mut Scope, sql: &str) -> Result<String> {
        // The placeholders are masked, so that the tokenizer cannot split them.
        let sql = split_placeholders(&sql.replace("\r\n", "\n"));
        let masked = sql.to_masked()?;
        let tokens = tokenize(&masked, self.dialect, |_| false);
        let (mut output, mut index) = (String::new(), 0);
        while let Some(token) = tokens.get(index) {
            if !self.is_spark_or_flink()
                && let Some(identifier) = find_identifier(&tokens, index, &sql, self.dialect)
            {
                match identifier.translate_value(scope, self.dialect)? {
                    Some((key, value)) => {
                        append_token(&mut output, &format!(":{}", self.identifiers.add(&key, &value)?))
                    }
                    None => output += &self.inline_constants(scope, &identifier.source)?,
                }
                index += identifier.token_count;
                continue;
            }
            index += 1;
            match token {
                Token::Semicolon => output.push(';'),
                Token::Placeholder(name) => output += &format!(":{name}"),
                Token::Blank(text) => output += &sql.unmask(text).concat_contents(),
                Token::Code(code) => {
                    let continues_word = |c| is_word_char(c) || c == '.' || sql.is_mask(c);
                    let token = sql.unmask(code);
                    let is_word_prefix = matches!(token.0[..], [Segment::Expression(_)])
                        && matches!(tokens.get(index), Some(Token::Code(next)) if next.starts_with(continues_word));
                    let code = match is_word_prefix {
                        true => self.inline_constants(scope, &token)?,
                        false => self.translate_token(scope, &token, &output)?,
                    };
                    append_token(&mut output, &code);
                }
            }
        }
        let output = output.trim();
        Ok(if output.contains('\n') { format!("{output}\n") } else { output.into() })
    }

    /// Translates one token. `before` is the SQL translated so far.
    fn translate_token(&mut self, scope: &mut Scope, token: &Text, before: &str) -> Result<String> {
        let text = token.concat_contents();
        let before = &before[before.floor_char_boundary(before.len().saturating_sub(100))..];
        // DolphinScheduler always substitutes `!{name}` as text.
        let is_raw_placeholder =
            |part: &Segment| matches!(part, Segment::Expression(source) if source.starts_with('!'));
        let string_quotes = if matches!(self.dialect, Dialect::MySql | Dialect::Spark) { "'\"" } else { "'" };
        match &token.0[..] {
            _ if token.to_constant().is_some() => Ok(text),
            _ if token.0.iter().any(is_raw_placeholder) => self.inline_constants(scope, token),
            [Segment::Expression(_)] => {
                let is_date = |found: Placeholder| matches!(found.value.0[..], [Segment::Date(_)]);
                let is_spark_date =
                    self.dialect == Dialect::Spark && scope.resolve_placeholder(&text)?.is_some_and(is_date);
                if is_spark_date || !self.accepts_bind_after(before) {
                    self.inline_constants(scope, token)
                } else {
                    self.bind_placeholder(scope, &text)
                }
            }
            [Segment::Literal(open), Segment::Expression(only), Segment::Literal(close)]
                if open == close
                    && (string_quotes.contains(open) || open == "\"" && !self.is_spark_or_flink()) =>
            {
                let bound = self.bind_placeholder(scope, only)?;
                Ok(if bound == *only { text } else { bound })
            }
            _ if text.starts_with(|c| string_quotes.contains(c)) && text[1..].ends_with(&text[..1]) => {
                self.bind_string_literal(scope, token, &text)
            }
            _ => self.inline_constants(scope, token),
        }
    }

    /// Whether a bound value can follow the SQL `before`. It cannot where an identifier is expected, nor where Spark and
    /// Flink, which bind only text, expect a number or a list.
    fn accepts_bind_after(&self, before: &str) -> bool {
        let identifier_context =
            regex!(r"(?i)([\w.]|\b(from|join|table|into|use|exists|update|view|database|schema|by|as)\s+)$");
        let number_context = regex!(r"(?i)(\b(limit|interval|offset)\s+|\bin\s*\(\s*|\bset\s+\S+\s*=\s*)$");
        !(identifier_context.is_match(before) || self.is_spark_or_flink() && number_context.is_match(before))
    }

    /// Resolves the placeholder `source`. An undefined name becomes a required parameter, except in Spark and Flink,
    /// where it is left as written because Spark has its own `${…}` syntax.
    fn resolve_placeholder(&self, scope: &mut Scope, source: &str) -> Result<Option<Placeholder>> {
        if !self.is_spark_or_flink() {
            return scope.resolve_or_declare(source);
        }
        let found = scope.resolve_placeholder(source)?;
        if found.is_none() {
            scope.report_undefined(source);
        }
        Ok(found)
    }

    fn bind_placeholder(&mut self, scope: &mut Scope, source: &str) -> Result<String> {
        let Some(found) = self.resolve_placeholder(scope, source)? else { return Ok(source.into()) };
        if found.data_type != "LIST" {
            return Ok(format!(":{}", self.bind.add(&found.name, &found.value)?));
        }
        let list = resolve_default(scope, source)?.and_then(|found| found.value.to_constant());
        let Some(items) = list.and_then(|list| serde_json::from_str::<Vec<Value>>(&list).ok()) else {
            return Err(format!(
                "the length of the list `{source}` is not known, and a bind holds one value"
            ));
        };
        let names = items.iter().map(|item| self.bind.add(&found.name, &Text::literal(value_to_text(item))));
        Ok(names.map(|name| Ok(format!(":{}", name?))).collect::<Result<Vec<_>>>()?.join(", "))
    }

    /// A string literal with placeholders in it is bound as a whole.
    fn bind_string_literal(&mut self, scope: &mut Scope, token: &Text, text: &str) -> Result<String> {
        let (quote, last) = (&text[..1], token.0.len() - 1);
        let (mut value, mut name) = (Text::default(), None);
        for (index, segment) in token.0.iter().enumerate() {
            match segment {
                Segment::Literal(part) if part.contains('\\') => return self.inline_constants(scope, token),
                Segment::Literal(part) => {
                    let part = &part[usize::from(index == 0)..part.len() - usize::from(index == last)];
                    value.push_str(&part.replace(&quote.repeat(2), quote));
                }
                other => match self.resolve_placeholder(scope, &other.to_expression()?)? {
                    Some(found) => {
                        name.get_or_insert(found.name);
                        value.append(found.value);
                    }
                    None => value.push_str(&other.to_expression()?),
                },
            }
        }
        let Some(name) = name else { return Ok(text.into()) };
        Ok(format!(":{}", self.bind.add(&format!("{name}_text"), &value)?))
    }

    /// Replaces the placeholders of `token` with their constant defaults, or in Spark a date with a `hivevar`. Any
    /// other value is an error.
    fn inline_constants(&mut self, scope: &mut Scope, token: &Text) -> Result<String> {
        let mut output = String::new();
        for segment in &token.0 {
            let source = Text::from(segment.clone()).concat_contents();
            if !matches!(segment, Segment::Expression(_)) {
                output += &source;
                continue;
            }
            let Some(found) = resolve_default(scope, &source.replacen("!{", "${", 1))? else {
                scope.report_undefined(&source);
                output += &source;
                continue;
            };
            for segment in found.value.0 {
                match segment {
                    Segment::Literal(text) => output += &text,
                    Segment::Date(_) if self.dialect == Dialect::Spark => {
                        let (index, _) = self.date_templates.insert_full(Text::from(segment).to_template()?);
                        output += &format!("${{hivevar:date_{}}}", index + 1);
                    }
                    _ => {
                        return Err(format!(
                            "SQL cannot bind `{source}` there; build that statement in a script"
                        ));
                    }
                }
            }
        }
        Ok(output)
    }
}

/// Splits `sql` into literals and, for each placeholder, a `Segment::Expression` that holds its source text.
fn split_placeholders(sql: &str) -> Text {
    let (mut text, mut end) = (Text::default(), 0);
    for found in regex!(r"[$!]\{[^{}\n]*\}|\$\[[^\[\]\n]*\]").find_iter(sql) {
        text.push_str(&sql[end..found.start()]);
        text.0.push(Segment::Expression(found.as_str().into()));
        end = found.end();
    }
    text.push_str(&sql[end..]);
    text
}

/// Appends `code` to `sql`, after a space if it is a `:name` that would otherwise join the previous token.
fn append_token(sql: &mut String, code: &str) {
    let is_placeholder = code.starts_with(':') && code.len() > 1;
    if is_placeholder && sql.ends_with(|c: char| c.is_alphanumeric() || "'\"`)]".contains(c)) {
        sql.push(' ');
    }
    sql.push_str(code);
}

/// Resolves `source` with the workflow's parameter defaults, and notes a difference if a run could have another value.
fn resolve_default(scope: &mut Scope, source: &str) -> Result<Option<Placeholder>> {
    let (default, at_runtime) = (scope.resolve_with_defaults(source)?, scope.resolve_placeholder(source)?);
    if default.as_ref().map(|found| &found.value) != at_runtime.as_ref().map(|found| &found.value) {
        scope.add_difference(format!(
            "SQL cannot bind `{source}` at its position, so it always has its default"
        ));
    }
    Ok(default)
}
