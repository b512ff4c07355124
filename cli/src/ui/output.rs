//! Writers for standard output (a command's results) and standard error (progress and hints).
//! None panics on a closed pipe. On a terminal, a caller's control sequences are escaped, except SGR styles.

use super::{Stderr, Stdout, Stream, escape::escape_controls_except_styles, sanitize};
use console::Term;
use parking_lot::Mutex;
use serde::Serialize;
use std::io::{self, IsTerminal, Write};
use std::{fmt::Display, sync::OnceLock};

/// The first error of a write to standard output.
static STDOUT_ERROR: OnceLock<io::Error> = OnceLock::new();
/// The lines of the live display that are on the screen.
static LIVE_LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

impl Stream {
    /// Prints `text`, with a final newline if it has none. On standard error it goes above the live display.
    pub fn print(self, text: impl Display) {
        let mut text = text.to_string();
        if !text.ends_with('\n') {
            text.push('\n');
        }
        match self {
            Stdout => write_stdout(&text),
            Stderr => redraw_stderr(&text, None),
        }
    }

    /// Prints the symbol of `state`, then `text`.
    pub fn print_with_symbol(self, state: &str, text: impl Display) {
        self.print(self.prefix_symbol(state, text));
    }
}

/// Prints `text` to standard error, dimmed.
pub fn print_hint(text: impl Display) {
    Stderr.print(Stderr.dim(text));
}

/// Prints `text` to standard error, after `warning:`.
pub fn print_warning(text: impl AsRef<str>) {
    Stderr.print(format!("{} {}", Stderr.colorize("warning", "warning:"), sanitize(text.as_ref())));
}

pub fn write_stdout(text: &str) {
    if is_stdout_closed() {
        return;
    }
    let mut stdout = io::stdout().lock();
    let escaped = stdout.is_terminal().then(|| escape_controls_except_styles(text));
    let bytes = escaped.as_deref().unwrap_or(text).as_bytes();
    if let Err(error) = stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        let _ = STDOUT_ERROR.set(error);
    }
}

pub fn print_json(value: &impl Serialize) {
    let writer = io::BufWriter::with_capacity(1 << 16, TextWriter(write_stdout));
    serde_json::to_writer_pretty(writer, value).expect("JSON map keys are strings");
    write_stdout("\n");
}

/// Adapts a function that takes text to `io::Write`. Each write must consist of whole UTF-8 characters.
pub struct TextWriter(pub fn(&str));

impl Write for TextWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0(&String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Prints `value` as one line of JSON Lines.
pub fn print_json_line(value: &impl Serialize) {
    Stdout.print(serde_json::to_string(value).expect("JSON map keys are strings"));
}

/// Whether a write to standard output has failed, so that further output is discarded.
pub fn is_stdout_closed() -> bool {
    STDOUT_ERROR.get().is_some()
}

/// Returns the error that writing to standard output failed with, unless it is `BrokenPipe` (the reader exited).
pub fn get_stdout_error() -> Option<&'static io::Error> {
    STDOUT_ERROR.get().filter(|error| error.kind() != io::ErrorKind::BrokenPipe)
}

/// Clears the live display, then writes `above` and `lines` in one write. `lines: None` keeps the current lines.
fn redraw_stderr(above: &str, lines: Option<Vec<String>>) {
    let mut shown = LIVE_LINES.lock();
    if above.is_empty() && lines.as_ref() == Some(&*shown) {
        return;
    }
    let mut text =
        if shown.is_empty() { String::new() } else { format!("\r\x1b[{}A\x1b[J", count_rows(&shown)) };
    if let Some(lines) = lines {
        *shown = lines;
    }
    text += &if io::stderr().is_terminal() { escape_controls_except_styles(above) } else { above.into() };
    text.extend(shown.iter().flat_map(|line| [line, "\n"]));
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Counts the terminal rows that `lines` occupy after wrapping.
fn count_rows(lines: &[String]) -> usize {
    let (_, column_count) = Term::stderr().size();
    lines.iter().map(|line| console::measure_text_width(line).div_ceil(column_count.into()).max(1)).sum()
}

/// Lines at the bottom of the terminal that are redrawn in place, and cleared on drop.
pub struct LiveDisplay(());

impl LiveDisplay {
    /// Returns `None` if standard error is not a terminal, or is a dumb one.
    pub fn try_new() -> Option<Self> {
        (console::user_attended_stderr() && !console::is_dumb()).then(|| Self(()))
    }

    /// Truncates `line` to one terminal row. Lines that are not truncated wrap, so a command in them can be copied.
    pub fn truncate_line(line: &str) -> String {
        console::truncate_str(line, usize::from(Term::stderr().size().1).saturating_sub(1), "…").into()
    }

    /// Redraws the display. Drops leading `lines` that exceed the terminal's height: rows that scroll off cannot be
    /// cleared.
    pub fn draw_lines(&self, mut lines: Vec<String>) {
        lines.iter_mut().for_each(|line| *line = escape_controls_except_styles(line));
        let (height, _) = Term::stderr().size();
        while lines.len() > 1 && count_rows(&lines) >= height.into() {
            lines.remove(0);
        }
        redraw_stderr("", Some(lines));
    }
}

impl Drop for LiveDisplay {
    fn drop(&mut self) {
        redraw_stderr("", Some(Vec::new()));
    }
}
