//! Making control characters visible, so that a terminal displays them and does not execute them.

use std::fmt::Write;

/// A C0 or C1 control, or a character that changes the direction of the text around it.
pub fn is_terminal_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Writes each control except tabs and line breaks as `\uXXXX`, which keeps JSON valid.
pub fn escape_controls(text: &str) -> String {
    escape_characters(text, |_| false)
}

/// As [`escape_controls`], but keeps the SGR sequences that set colours and styles.
pub fn escape_controls_except_styles(text: &str) -> String {
    escape_characters(text, starts_with_style)
}

/// Keeps an ESC character only if `is_allowed_sequence` accepts the text that starts with it.
fn escape_characters(text: &str, is_allowed_sequence: fn(&str) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (index, character) in text.char_indices() {
        let is_kept = match character {
            '\n' | '\t' => true,
            '\r' => text[index..].starts_with("\r\n"),
            '\x1b' => is_allowed_sequence(&text[index..]),
            _ => !is_terminal_control(character),
        };
        if is_kept {
            escaped.push(character);
        } else {
            let _ = write!(escaped, "\\u{:04x}", u32::from(character));
        }
    }
    escaped
}

fn starts_with_style(text: &str) -> bool {
    let is_parameter = |character: char| character.is_ascii_digit() || character == ';';
    text.strip_prefix("\x1b[").is_some_and(|rest| rest.trim_start_matches(is_parameter).starts_with('m'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tabs_line_breaks_and_optionally_styles_are_kept() {
        let text = "\x1b[1;31m数\t\x1b[2J\u{9b}\u{202e}\r\x07\r\n\x1b[";
        let rest = "数\t\\u001b[2J\\u009b\\u202e\\u000d\\u0007\r\n\\u001b[";
        assert_eq!(escape_controls(text), format!("\\u001b[1;31m{rest}"));
        assert_eq!(escape_controls_except_styles(text), format!("\x1b[1;31m{rest}"));
    }
}
