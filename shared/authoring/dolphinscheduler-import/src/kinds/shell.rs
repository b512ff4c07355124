//! Translates SHELL tasks. Each placeholder becomes a variable reference that suits the enclosing quotes.

use super::{read_script, register_outputs};
use crate::scope::variables::{Placeholder, parse_variable_name};
use crate::scope::{Bindings, Scope};
use crate::{Result, source::Task, text::is_word_char, yaml::Map};
use regex::regex;
use spyhop_workflow_parser::NameKind;
use std::{collections::HashSet, ops::Range};

/// At this nesting depth of here-documents, `<<` no longer opens another.
const MAX_HEREDOC_DEPTH: usize = 10;

pub fn translate_shell(scope: &mut Scope, task: &Task) -> Result<Map> {
    let source = read_script(task)?;
    let output_names = register_outputs(scope, task, &source);
    let (rest, assigned_variables) = (source.as_str(), find_assigned_variables(&source));
    let (output, frames, pending_documents, depth, bindings) = Default::default();
    let mut scanner =
        Scanner { scope, assigned_variables, rest, output, frames, pending_documents, depth, bindings };
    scanner.scan_script()?;
    let mut script = scanner.output;
    // Spyhop runs `bash -e -o pipefail`, and DolphinScheduler sets neither option.
    if script.contains(['\n', ';', '|', '&']) || !output_names.is_empty() {
        script = format!("set +e +o pipefail\n{script}\n");
    }
    if !output_names.is_empty() {
        let names = shlex::try_join(output_names).map_err(|error| error.to_string())?;
        script = format!("(\n{script}) 2>&1 | python3 {} {names}\n", crate::OUTPUTS_HELPER);
    }
    Ok(scanner.bindings.into_env_key().with("shell", script))
}

/// Returns the variables that `script` assigns. If one is also a parameter, `${name}` means the parameter, because
/// DolphinScheduler substitutes it before the shell runs.
fn find_assigned_variables(script: &str) -> HashSet<&str> {
    // Matches `name=value` at the start of a command, or the `names` after `for`, `read` or `unset`.
    let assignment = regex!(
        r"(?m)(?:^|[;&|({]|\b(?:export|local|declare|readonly|then|do|else)(?: -\w+)*)\s*(?<name>\w+)\+?=(?<value>\S*)|\b(?:for|read|unset)(?<names>(?: +[-\w]+)+)"
    );
    let names = assignment.captures_iter(script).flat_map(|found| {
        let is_self_assignment = |name| found["value"].trim_matches(['"', '\'']) == format!("${{{name}}}");
        let name = found.name("name").filter(|name| !is_self_assignment(name.as_str()));
        name.or(found.name("names")).map_or("", |names| names.as_str()).split_whitespace()
    });
    names.collect()
}

/// Whether `name` belongs to the shell or its environment, such as `1`, `PATH` and `HIVE_HOME`, and so is not an
/// undefined parameter.
fn is_shell_variable(name: &str) -> bool {
    name.ends_with("_HOME") || !name.contains('.') && name.is_ascii() && NameKind::Param.check(name).is_err()
}

/// A construct that encloses the current position, and so determines its quoting rules.
#[derive(Clone, Copy, PartialEq)]
enum Frame {
    /// `(…)` or `$(…)`.
    Parentheses,
    /// A pair of parentheses within `((…))`, where `<<` is a shift.
    Arithmetic,
    Backticks,
    DoubleQuotes,
    SingleQuotes,
    /// `$'…'`.
    AnsiQuotes,
    /// The body of a here-document that expands variables.
    Heredoc,
}

/// A here-document whose body begins on the next line.
struct HereDocument {
    delimiter: String,
    is_quoted: bool,
    /// It was opened with `<<-`, so the shell removes each line's leading tabs.
    strips_tabs: bool,
    /// The byte range of its delimiter in `Scanner::output`.
    delimiter_range: Range<usize>,
}

struct Scanner<'a, 'b> {
    scope: &'a mut Scope<'b>,
    assigned_variables: HashSet<&'a str>,
    rest: &'a str,
    output: String,
    frames: Vec<Frame>,
    pending_documents: Vec<HereDocument>,
    /// The number of here-documents that enclose the current position.
    depth: usize,
    bindings: Bindings,
}

impl Scanner<'_, '_> {
    fn copy_bytes(&mut self, length: usize) {
        let (copied, rest) = self.rest.split_at(self.rest.ceil_char_boundary(length));
        self.output.push_str(copied);
        self.rest = rest;
    }

    fn open_frame(&mut self, frame: Frame, length: usize) {
        self.frames.push(frame);
        self.copy_bytes(length);
    }

    fn close_frame(&mut self) {
        self.frames.pop();
        self.copy_bytes(1);
    }

    fn scan_script(&mut self) -> Result<()> {
        use Frame::{AnsiQuotes, Arithmetic, Backticks, DoubleQuotes, Heredoc, Parentheses, SingleQuotes};
        while let Some(next) = self.rest.chars().next() {
            if let Some(found) = self.scope.resolve_placeholder(self.rest)? {
                self.substitute_placeholder(found)?;
                continue;
            }
            let frame = self.frames.last().copied().unwrap_or(Parentheses);
            let is_unquoted = matches!(frame, Parentheses | Backticks | Arithmetic);
            match (next, frame) {
                ('\'', SingleQuotes | AnsiQuotes) | ('"', DoubleQuotes) => self.close_frame(),
                ('`', Backticks) | (')', Parentheses | Arithmetic) => self.close_frame(),
                (_, SingleQuotes) => self.copy_bytes(1),
                // After DolphinScheduler's substitution the backslash preceded the value, so it must not escape the `$`
                // of the variable reference.
                ('\\', _) if self.scope.resolve_placeholder(&self.rest[1..])?.is_some() => {
                    self.output.push_str(if is_unquoted { "" } else { "\\\\" });
                    self.rest = &self.rest[1..];
                }
                ('\\', _) => self.copy_bytes(2),
                (_, AnsiQuotes) => self.copy_bytes(1),
                ('`', _) => self.open_frame(Backticks, 1),
                ('$', _) if self.rest.starts_with("$((") => self.open_frame(Arithmetic, 2),
                ('$', _) if self.rest.starts_with("$(") => self.open_frame(Parentheses, 2),
                ('$', _) if is_unquoted && self.rest.starts_with("$'") => self.open_frame(AnsiQuotes, 2),
                ('$', DoubleQuotes | Heredoc) if self.rest.starts_with("${setValue(") => {
                    self.output.push('\\');
                    self.copy_bytes(1);
                }
                ('$', _) => {
                    let name =
                        parse_variable_name(self.rest).filter(|name| !self.assigned_variables.contains(name));
                    if name.is_some_and(|name| !is_shell_variable(name)) {
                        self.scope.report_undefined(self.rest);
                    }
                    self.copy_bytes(1);
                }
                _ if !is_unquoted => self.copy_bytes(1),
                ('\'', _) => self.open_frame(SingleQuotes, 1),
                ('"', _) => self.open_frame(DoubleQuotes, 1),
                ('(', Arithmetic) => self.open_frame(Arithmetic, 1),
                ('(', _) if self.rest.starts_with("((") => self.open_frame(Arithmetic, 1),
                ('(', _) => self.open_frame(Parentheses, 1),
                ('#', Parentheses)
                    if self.output.chars().next_back().is_none_or(|c| " \t\n;&|(".contains(c)) =>
                {
                    self.copy_bytes(self.rest.find('\n').unwrap_or(self.rest.len()));
                }
                ('<', _) if self.rest.starts_with("<<<") => self.copy_bytes(3),
                ('<', Parentheses | Backticks) if self.depth < MAX_HEREDOC_DEPTH => self.scan_heredoc(),
                ('\n', _) => {
                    self.copy_bytes(1);
                    self.scan_document_bodies()?;
                }
                _ => self.copy_bytes(1),
            }
        }
        Ok(())
    }

    /// Consumes a placeholder, and returns the name of the environment variable that holds its value.
    fn bind_placeholder(&mut self, found: Placeholder) -> Result<String> {
        self.rest = &self.rest[found.length..];
        let is_assigned = self.assigned_variables.contains(found.name.as_str());
        self.bindings.add(&if is_assigned { format!("ds_{}", found.name) } else { found.name }, &found.value)
    }

    fn substitute_placeholder(&mut self, found: Placeholder) -> Result<()> {
        let frame = self.frames.last().copied().unwrap_or(Frame::Parentheses);
        let default =
            self.scope.resolve_with_defaults(self.rest)?.and_then(|found| found.value.to_constant());
        let special_characters = match frame {
            Frame::Parentheses | Frame::Backticks => "$`\"'\\;&|<>(){~",
            Frame::SingleQuotes | Frame::AnsiQuotes => "'",
            _ => "$`\"\\",
        };
        if default.is_some_and(|value| value.contains(|c| special_characters.contains(c))) {
            let name = &found.name;
            self.scope
                .add_manual_step(format!("shell syntax in `${{{name}}}` is now literal; check the script"));
        }
        let name = self.bind_placeholder(found)?;
        if !matches!(frame, Frame::SingleQuotes | Frame::AnsiQuotes) {
            // In DolphinScheduler `$${name}` reads the variable that the value names, which is indirect expansion.
            let is_indirect =
                self.output.strip_suffix('$').is_some_and(|before| !before.ends_with(['\\', '$']));
            self.output += &if is_indirect { format!("{{!{name}}}") } else { format!("${{{name}}}") };
            return Ok(());
        }
        // Closes the single quotes around the reference, without leaving an empty `''` on either side.
        if frame == Frame::SingleQuotes && self.output.ends_with('\'') {
            self.output.pop();
        } else {
            self.output.push('\'');
        }
        self.output.push_str(&format!("\"${{{name}}}\""));
        match self.rest.strip_prefix('\'') {
            Some(rest) => (self.rest, _) = (rest, self.frames.pop()),
            None => self.output.push_str(if frame == Frame::SingleQuotes { "'" } else { "$'" }),
        }
        Ok(())
    }

    fn scan_heredoc(&mut self) {
        let here_document = regex!(r#"^<<(-?)[ \t]*((?:'[^'\n]*'|"[^"\n]*"|\\.|[^\s;&|<>()'"\\])+)"#);
        let Some(found) = here_document.captures(self.rest) else { return self.copy_bytes(1) };
        let (word, strips_tabs) = (&found[2], !found[1].is_empty());
        let delimiter = word.replace(['\'', '"', '\\'], "");
        let is_quoted = delimiter != word;
        self.copy_bytes(found[0].len());
        let delimiter_range = self.output.len() - word.len()..self.output.len();
        self.pending_documents.push(HereDocument { delimiter, is_quoted, strips_tabs, delimiter_range });
    }

    /// Reads the bodies of the here-documents that the last line opened.
    fn scan_document_bodies(&mut self) -> Result<()> {
        let mut unquoted_delimiters = Vec::new();
        for document in std::mem::take(&mut self.pending_documents) {
            let is_end = |line: &str| {
                let line = if document.strips_tabs { line.trim_start_matches('\t') } else { line };
                line.trim_end_matches('\n') == document.delimiter
            };
            let length = self.rest.split_inclusive('\n').take_while(|line| !is_end(line)).map(str::len).sum();
            let (body, after) = self.rest.split_at(length);
            let (end_line, after) = after.split_at(after.find('\n').unwrap_or(after.len()));
            self.rest = body;
            let mut end_line = end_line.to_owned();
            if !document.is_quoted {
                let outer = std::mem::replace(&mut self.frames, vec![Frame::Heredoc]);
                self.depth += 1;
                self.scan_script()?;
                self.depth -= 1;
                self.frames = outer;
                self.pending_documents.clear();
            } else if self.scan_quoted_body()? {
                let is_plain_word =
                    !document.delimiter.is_empty() && document.delimiter.chars().all(is_word_char);
                end_line = if is_plain_word { document.delimiter } else { "END_OF_TEXT".into() };
                unquoted_delimiters.push((document.delimiter_range, end_line.clone()));
            }
            self.output.push_str(&end_line);
            self.rest = after;
            self.copy_bytes(1);
        }
        for (delimiter_range, word) in unquoted_delimiters.into_iter().rev() {
            self.output.replace_range(delimiter_range, &word);
        }
        Ok(())
    }

    /// Scans the body of a quoted here-document, and returns whether it has a placeholder. If so, the body is escaped
    /// for an unquoted here-document, and the caller must unquote the delimiter.
    fn scan_quoted_body(&mut self) -> Result<bool> {
        let (body, mut escaped, mut has_placeholder) = (self.rest, String::new(), false);
        while let Some(next) = self.rest.chars().next() {
            if let Some(found) = self.scope.resolve_placeholder(self.rest)? {
                escaped.push_str(&format!("${{{}}}", self.bind_placeholder(found)?));
                has_placeholder = true;
                continue;
            }
            escaped.extend("\\$`".contains(next).then_some('\\').into_iter().chain([next]));
            self.rest = &self.rest[next.len_utf8()..];
        }
        self.output.push_str(if has_placeholder { &escaped } else { body });
        Ok(has_placeholder)
    }
}
