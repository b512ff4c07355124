//! Finds the table and column names in SQL that hold a placeholder, and translates them for `identifiers`.

use crate::text::{Segment, Text, is_word_char};
use crate::{Result, scope::Scope};
use spyhop_task_kinds::sql::{Dialect, Token, expects_identifier};

/// An identifier that contains at least one placeholder.
pub struct Identifier {
    /// The identifier as written. Each placeholder is a `Segment::Expression` that holds its source text.
    pub source: Text,
    pub token_count: usize,
    /// `source` without its quotes.
    unquoted: Text,
    is_quoted: bool,
}

/// Returns the identifier with a placeholder that starts at `tokens[index]`. `tokens` are those of `sql.to_masked()`.
pub fn find_identifier(tokens: &[Token], index: usize, sql: &Text, dialect: Dialect) -> Option<Identifier> {
    let get_code = |index: usize| match tokens.get(index) {
        Some(Token::Code(code)) => Some(*code),
        _ => None,
    };
    let get_part =
        |index| get_code(index).filter(|code| code.starts_with(|c| is_word_char(c) || sql.is_mask(c)));
    let quote = if dialect == Dialect::Postgres { "\"" } else { "`" };
    let first = get_code(index)?;
    let quoted = first.strip_prefix(quote).and_then(|rest| rest.strip_suffix(quote));
    let parts: Vec<&str> = match quoted {
        Some(_) => vec![first],
        None if index.checked_sub(1).and_then(get_part).is_some() => return None,
        None => (index..).map_while(get_part).collect(),
    };
    let (raw_text, end) = (parts.concat(), index + parts.len());
    let unquoted = quoted.map_or(raw_text.clone(), |inner| inner.replace(&quote.repeat(2), quote));
    let is_digits = |index| get_code(index).is_some_and(|code| code.chars().all(|c| c.is_ascii_digit()));
    let is_in_number = get_code(end) == Some(".") && is_digits(end + 1)
        || index >= 2 && get_code(index - 1) == Some(".") && is_digits(index - 2);
    // DolphinScheduler binds `"${x}"` as a value, like `'${x}'`, and `${day}01` is a number.
    let is_name = match quoted {
        Some(_) => quote == "`" || unquoted.chars().count() > 1,
        None if raw_text.starts_with(|c: char| c.is_ascii_digit()) => false,
        None => raw_text.contains(|c: char| is_word_char(c) && !c.is_ascii_digit()),
    } || !is_in_number && expects_identifier(&tokens[..index], &tokens[end..]);
    (is_name && raw_text.contains(|c| sql.is_mask(c))).then(|| Identifier {
        source: sql.unmask(&raw_text),
        token_count: parts.len(),
        unquoted: sql.unmask(&unquoted),
        is_quoted: quoted.is_some(),
    })
}

impl Identifier {
    /// Returns a key for `identifiers` and its value. It is `None` if the name is constant, or if a parameter's
    /// default shows that it stands for more than one name, as `mart.sales` and `id desc` do.
    pub fn translate_value(&self, scope: &mut Scope, dialect: Dialect) -> Result<Option<(String, Text)>> {
        let (mut key, mut value) = (None, Text::default());
        for segment in &self.unquoted.0 {
            let Segment::Expression(raw_text) = segment else {
                value.append(segment.clone().into());
                continue;
            };
            let source = raw_text.replacen("!{", "${", 1);
            let default = scope.resolve_with_defaults(&source)?.map(|found| found.value).unwrap_or_default();
            let has_syntax =
                |part: &Segment| matches!(part, Segment::Literal(text) if !text.chars().all(is_word_char));
            let is_number = default.to_constant().is_some_and(|text| text.parse::<u64>().is_ok());
            let is_expression = is_number && self.unquoted.0.len() == 1 || default.0.iter().any(has_syntax);
            if is_expression && !self.is_quoted {
                return Ok(None);
            }
            let Some(found) = scope.resolve_or_declare(&source)? else { return Ok(None) };
            key = key.or(found.value.to_constant().is_none().then(|| format!("{}_identifier", found.name)));
            value.append(found.value);
        }
        // PostgreSQL folds a name without quotes to lower case, and `identifiers` adds quotes.
        if dialect == Dialect::Postgres && !self.is_quoted {
            for segment in &mut value.0 {
                match segment {
                    Segment::Literal(text) => text.make_ascii_lowercase(),
                    Segment::Date(code) | Segment::Expression(code) => {
                        let operand = if code.contains(' ') { format!("({code})") } else { code.clone() };
                        *code = operand + " | lower";
                    }
                    Segment::Secret(_) => {}
                }
            }
        }
        Ok(key.map(|key| (key, value)))
    }
}
