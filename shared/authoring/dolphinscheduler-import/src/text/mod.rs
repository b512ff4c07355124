//! Text that contains placeholders, and its conversion to a Spyhop template or expression.

mod arithmetic;
pub mod dates;

use crate::Result;
use crate::yaml::{Map, Node};
use spyhop_workflow_model::template::{format_variable_path, is_template};

#[derive(Clone, Debug, PartialEq)]
pub enum Segment {
    Literal(String),
    /// An expression that depends only on the logical time, so its value contains no user-supplied text.
    Date(String),
    Expression(String),
    /// The name of a secret.
    Secret(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Text(pub Vec<Segment>);

impl From<Segment> for Text {
    fn from(segment: Segment) -> Self {
        Self(vec![segment])
    }
}

impl Text {
    pub fn literal(text: impl Into<String>) -> Self {
        Segment::Literal(text.into()).into()
    }

    pub fn push_str(&mut self, text: &str) {
        match self.0.last_mut() {
            _ if text.is_empty() => {}
            Some(Segment::Literal(last)) => last.push_str(text),
            _ => self.0.push(Segment::Literal(text.into())),
        }
    }

    pub fn append(&mut self, other: Self) {
        for segment in other.0 {
            match segment {
                Segment::Literal(text) => self.push_str(&text),
                other => self.0.push(other),
            }
        }
    }

    /// Returns the text, or `None` if it contains a placeholder.
    pub fn to_constant(&self) -> Option<String> {
        self.0.iter().all(|segment| matches!(segment, Segment::Literal(_))).then(|| self.concat_contents())
    }

    /// Concatenates the string that each segment holds, without quoting or template syntax.
    pub fn concat_contents(&self) -> String {
        use Segment::{Date, Expression, Literal, Secret};
        self.0
            .iter()
            .map(|(Literal(text) | Date(text) | Expression(text) | Secret(text))| text.as_str())
            .collect()
    }

    pub fn to_template(&self) -> Result<String> {
        let format_segment = |(index, segment): (usize, &Segment)| match segment {
            Segment::Literal(text) => {
                let ends_with_open_brace = text.ends_with('{') && index + 1 < self.0.len();
                Ok(if is_template(text) || ends_with_open_brace { escape_braces(text) } else { text.clone() })
            }
            other => Ok(format!("{{{{ {} }}}}", other.to_expression()?)),
        };
        self.0.iter().enumerate().map(format_segment).collect()
    }

    pub fn to_expression(&self) -> Result<String> {
        match &self.0[..] {
            [] => Ok("''".into()),
            [only] => only.to_expression(),
            segments => {
                let operands = segments.iter().map(|segment| Ok(to_operand(&segment.to_expression()?)));
                Ok(operands.collect::<Result<Vec<_>>>()?.join(" ~ "))
            }
        }
    }

    /// A template, or `{secret: NAME}` if it is one secret.
    pub fn to_node(&self) -> Result<Node> {
        match &self.0[..] {
            [Segment::Secret(name)] => Ok(Map::from_entry("secret", name.as_str()).into()),
            _ => self.to_template().map(Node::Text),
        }
    }

    /// Replaces each non-literal segment with the private-use character `MASK_BASE + index`, so that other parsers can
    /// split the text without splitting a placeholder.
    pub fn to_masked(&self) -> Result<String> {
        let mask = |(code_point, segment): (u32, &Segment)| match segment {
            Segment::Literal(text) => (!text.contains(|c| u32::from(c) >= MASK_BASE)).then(|| text.clone()),
            _ => char::from_u32(code_point).map(String::from),
        };
        let masked: Option<String> = (MASK_BASE..).zip(&self.0).map(mask).collect();
        masked.ok_or_else(|| "it contains private-use characters".into())
    }

    pub fn is_mask(&self, character: char) -> bool {
        self.get_masked_segment(character).is_some()
    }

    /// Returns the segment that the character `mask` of [`Text::to_masked`] replaces.
    pub fn get_masked_segment(&self, mask: char) -> Option<&Segment> {
        self.0.get(u32::from(mask).checked_sub(MASK_BASE)? as usize)
    }

    /// Converts `part`, a substring of [`Text::to_masked`], back to segments.
    pub fn unmask(&self, part: &str) -> Self {
        let mut text = Self::default();
        for c in part.chars() {
            match self.get_masked_segment(c) {
                Some(segment) => text.0.push(segment.clone()),
                None => text.push_str(c.encode_utf8(&mut [0; 4])),
            }
        }
        text
    }
}

/// The start of Unicode's last private-use plane.
const MASK_BASE: u32 = 0x10_0000;

impl Segment {
    pub fn to_expression(&self) -> Result<String> {
        match self {
            Self::Literal(text) => Ok(quote_string(text)),
            Self::Date(expression) | Self::Expression(expression) => Ok(expression.clone()),
            Self::Secret(name) => {
                Err(format!("secret `{name}` is in a longer string; make all of it a secret"))
            }
        }
    }

    /// Returns the expression of this non-literal segment with `| filter` appended.
    pub fn with_filter(&self, filter: &str) -> Result<Self> {
        Ok(Self::Expression(apply_filter(&self.to_expression()?, filter)))
    }
}

/// Escapes each `{` that could start a template tag.
fn escape_braces(text: &str) -> String {
    let mut escaped = String::new();
    for (offset, c) in text.char_indices() {
        let starts_tag = c == '{' && text[offset + 1..].chars().next().is_none_or(|c| "{%#".contains(c));
        if starts_tag { escaped.push_str("{{ '{' }}") } else { escaped.push(c) }
    }
    escaped
}

pub fn is_word_char(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

pub fn apply_filter(expression: &str, filter: &str) -> String {
    format!("{} | {filter}", to_operand(expression))
}

/// Joins `conditions` with `and`, without adjacent duplicates. The result is `true` if there are none.
pub fn join_with_and(conditions: impl IntoIterator<Item = String>) -> String {
    let mut conditions = Vec::from_iter(conditions);
    if conditions.len() < 2 {
        return conditions.pop().unwrap_or_else(|| "true".into());
    }
    conditions.dedup();
    let terms =
        conditions.into_iter().map(|term| if term.contains(" or ") { to_operand(&term) } else { term });
    terms.collect::<Vec<_>>().join(" and ")
}

/// Returns `text` as a string literal of the template language.
pub fn quote_string(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'").replace('\n', "\\n").replace('\r', "\\r"))
}

/// Parenthesizes `expression` if a filter or an operator could otherwise bind to only part of it.
pub fn to_operand(expression: &str) -> String {
    let (mut depth, mut quoted, mut escaped) = (0, false, false);
    let mut top_level = String::new();
    for c in expression.chars() {
        match c {
            _ if std::mem::take(&mut escaped) => {}
            '\\' => escaped = true,
            '\'' => quoted = !quoted,
            _ if quoted => {}
            '(' | '[' => depth += 1,
            ')' | ']' => depth -= 1,
            _ if depth == 0 => top_level.push(c),
            _ => {}
        }
    }
    let needs_parentheses = top_level.replace(" | ", "|").contains([' ', '-']);
    if needs_parentheses { format!("({expression})") } else { expression.into() }
}

/// Formats `keys` as a property access: `tasks.a.state`, or `tasks['a-b'].state`.
pub fn format_path(keys: &[&str]) -> String {
    format_variable_path(&keys.iter().map(|key| (*key).to_owned()).collect::<Vec<_>>())
}
