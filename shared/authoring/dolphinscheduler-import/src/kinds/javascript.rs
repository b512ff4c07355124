//! Translates the JavaScript conditions of a SWITCH to expressions that coerce types as JavaScript does.

use crate::Result;
use crate::scope::{Scope, variables::parse_variable_name};
use crate::text::{apply_filter, join_with_and, quote_string, to_operand};
use regex::regex;

/// Binary operators, from the lowest precedence to the highest.
const PRECEDENCE_LEVELS: [&[&str]; 6] =
    [&["||"], &["&&"], &["==", "!=", "===", "!=="], &["<", "<=", ">", ">="], &["+", "-"], &["*", "/", "%"]];
/// The maximum number of tokens in one condition.
const MAX_TOKENS: usize = 200;

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Text,
    Number,
    Boolean,
}

/// A translated subexpression: `code` in Spyhop's expression language, with its JavaScript type.
#[derive(Clone)]
struct Term {
    code: String,
    data_type: Type,
    /// Conditions that must hold for it to be a number. Otherwise it is NaN, and compares as false.
    guards: Vec<String>,
}

pub fn translate_condition(scope: &mut Scope, source: &str) -> Result<String> {
    let format_error = |reason: String| format!("its condition `{source}` cannot be translated: {reason}");
    let token_pattern = regex!(
        r#"^(\$\{[^{}]*\}|"(\\.|[^"\\])*"|'(\\.|[^'\\])*'|[0-9]+(\.[0-9]+)?|[A-Za-z_]+|[=!]==?|[<>]=?|&&|\|\||[-+*/%!().])"#
    );
    let mut tokens = Vec::new();
    let mut rest = source.trim().trim_end_matches(';');
    while !rest.is_empty() && tokens.len() < MAX_TOKENS {
        let token = token_pattern.find(rest).ok_or_else(|| format_error(format!("unexpected `{rest}`")))?;
        tokens.push(token.as_str());
        rest = rest[token.end()..].trim_start();
    }
    tokens.reverse();
    let mut parser = Parser { scope, tokens, defined_checks: Vec::new() };
    let term = parser.parse_binary(0).map_err(format_error)?;
    match parser.tokens.pop() {
        Some(token) => Err(format_error(format!("unexpected `{token}`"))),
        None if !rest.is_empty() => Err(format_error("it is too long".into())),
        None => Ok(join_with_and(parser.defined_checks.into_iter().chain([term.into_condition()]))),
    }
}

struct Parser<'a, 'b> {
    scope: &'a mut Scope<'b>,
    /// The remaining tokens in reverse order, so that `pop` returns the next one.
    tokens: Vec<&'a str>,
    /// A `params.NAME != ''` check for each undefined name, which makes a condition false in DolphinScheduler.
    defined_checks: Vec<String>,
}

impl Parser<'_, '_> {
    fn parse_binary(&mut self, precedence: usize) -> Result<Term> {
        let Some(operators) = PRECEDENCE_LEVELS.get(precedence) else { return self.parse_unary() };
        let mut left = self.parse_binary(precedence + 1)?;
        while let Some(operator) = self.tokens.pop_if(|token| operators.contains(token)) {
            left = translate_binary(left, operator, self.parse_binary(precedence + 1)?);
        }
        Ok(left)
    }

    /// Consumes the next token if it is `expected`, and returns whether it was.
    fn consume_token(&mut self, expected: &str) -> bool {
        self.tokens.pop_if(|token| *token == expected).is_some()
    }

    /// Parses the expression after a `(`, and consumes the closing `)`.
    fn parse_parenthesized(&mut self) -> Result<Term> {
        let inner = self.parse_binary(0)?;
        if self.consume_token(")") { Ok(inner) } else { Err("a `)` is missing".into()) }
    }

    fn parse_unary(&mut self) -> Result<Term> {
        let token = self.tokens.pop().ok_or("it ends too early")?;
        let mut term = match token {
            "!" => {
                let operand = to_operand(&self.parse_unary()?.into_condition());
                return Ok(Term::boolean(format!("not {operand}")));
            }
            "-" => {
                let number = self.parse_unary()?.into_number();
                return Ok(Term { code: format!("-{}", to_operand(&number.code)), ..number });
            }
            "(" => self.parse_parenthesized()?,
            "true" | "false" => Term::boolean(token.into()),
            "Number" if self.consume_token("(") => self.parse_parenthesized()?.into_number(),
            "parseFloat" if self.consume_token("(") => self.parse_parenthesized()?.into_float(),
            "parseInt" if self.consume_token("(") => {
                let number = self.parse_parenthesized()?.into_float();
                Term { code: apply_filter(&number.code, "int"), ..number }
            }
            _ if token.starts_with(|c: char| c.is_ascii_digit()) => Term::new(token.into(), Type::Number),
            _ if token.starts_with(['"', '\'']) => {
                let text = unescape_string(&token[1..token.len() - 1])?;
                Term::new(self.scope.expand_text(&text)?.to_expression()?, Type::Text)
            }
            _ => self.parse_variable(token)?,
        };
        while self.consume_token(".") {
            term = self.parse_method_call(term)?;
        }
        Ok(term)
    }

    fn parse_variable(&mut self, token: &str) -> Result<Term> {
        let name = parse_variable_name(token).ok_or_else(|| format!("unexpected `{token}`"))?;
        let Some(found) = self.scope.resolve_placeholder(token)? else {
            let param_path = self.scope.declare_param(name);
            self.defined_checks.push(format!("{param_path} != ''"));
            return Ok(Term::new(param_path, Type::Text));
        };
        let text = Term::new(found.value.to_expression()?, Type::Text);
        Ok(match found.data_type.as_str() {
            "INTEGER" | "LONG" | "FLOAT" | "DOUBLE" => text.into_float(),
            "BOOLEAN" => Term::boolean(format!("{} | lower == 'true'", to_operand(&text.code))),
            _ => text,
        })
    }

    fn parse_method_call(&mut self, term: Term) -> Result<Term> {
        let (name, text) = (self.tokens.pop().unwrap_or_default(), to_operand(&term.code));
        let unsupported_error = || format!("`.{name}` is not supported");
        if term.data_type != Type::Text || (name != "length" && !self.consume_token("(")) {
            return Err(unsupported_error());
        }
        let filter = match name {
            "length" => return Ok(Term::new(format!("{text} | length"), Type::Number)),
            "toLowerCase" => "lower",
            "toUpperCase" => "upper",
            "trim" => "trim",
            _ => {
                let other = to_operand(&self.parse_parenthesized()?.code);
                return Ok(Term::boolean(match name {
                    "includes" | "contains" => format!("{other} in {text}"),
                    "startsWith" => format!("{text} is startingwith({other})"),
                    "endsWith" => format!("{text} is endingwith({other})"),
                    "equals" => format!("{text} == {other}"),
                    _ => return Err(unsupported_error()),
                }));
            }
        };
        let result = Term::new(format!("{text} | {filter}"), Type::Text);
        if self.consume_token(")") { Ok(result) } else { Err(unsupported_error()) }
    }
}

impl Term {
    fn new(code: String, data_type: Type) -> Self {
        Self { code, data_type, guards: Vec::new() }
    }

    fn boolean(code: String) -> Self {
        Self::new(code, Type::Boolean)
    }

    fn into_condition(self) -> String {
        let operand = to_operand(&self.code);
        match self.data_type {
            Type::Boolean => self.code,
            Type::Text => format!("{operand} != ''"),
            Type::Number => join_with_and(self.guards.into_iter().chain([format!("{operand} != 0")])),
        }
    }

    /// Returns its value if it is a finite numeric literal, quoted or not.
    fn to_literal_number(&self) -> Option<f64> {
        self.code.trim_matches('\'').parse().ok().filter(|number: &f64| number.is_finite())
    }

    /// Converts it as JavaScript's `Number` does, for which empty text is 0.
    fn into_number(mut self) -> Self {
        if self.data_type == Type::Text && self.to_literal_number().is_none() {
            self.code += " or 0";
        }
        self.into_float()
    }

    /// Converts it as JavaScript's `parseFloat` does, for which empty text is NaN.
    fn into_float(self) -> Self {
        let operand = to_operand(&self.code);
        let (code, guards) = match (self.data_type, self.to_literal_number()) {
            (Type::Number, _) => return self,
            (Type::Boolean, _) => (format!("{operand} | int"), Vec::new()),
            (Type::Text, Some(number)) => (number.to_string(), Vec::new()),
            (Type::Text, None) => (format!("{operand} | float"), vec![format!("{operand} is numeric")]),
        };
        Self { code, data_type: Type::Number, guards }
    }
}

fn translate_binary(left: Term, operator: &str, right: Term) -> Term {
    let is_same_type = left.data_type == right.data_type;
    let has_text = left.data_type == Type::Text || right.data_type == Type::Text;
    let (left_operand, right_operand) = (to_operand(&left.code), to_operand(&right.code));
    Term::boolean(match operator {
        "+" if has_text => return Term::new(format!("{left_operand} ~ {right_operand}"), Type::Text),
        "+" | "-" | "*" | "/" | "%" => {
            return combine_numbers(left.into_number(), operator, right.into_number());
        }
        "||" => format!("{} or {}", left.into_condition(), right.into_condition()),
        "&&" => join_with_and([left.into_condition(), right.into_condition()]),
        "===" | "!==" if !is_same_type => (operator == "!==").to_string(),
        "==" | "!=" | "===" | "!==" if is_same_type && left.data_type != Type::Number => {
            format!("{left_operand} {} {right_operand}", &operator[..2])
        }
        // JavaScript compares two strings lexicographically. Spyhop rejects that for numeric strings, unless they are
        // wrapped in lists.
        _ if is_same_type && has_text => format!("[{}] {operator} [{}]", left.code, right.code),
        "!=" | "!==" => format!("not ({})", translate_numeric_comparison(left, "==", right)),
        "===" => translate_numeric_comparison(left, "==", right),
        _ => translate_numeric_comparison(left, operator, right),
    })
}

/// Applies `operator` to two numeric terms. The result has the guards of both.
fn combine_numbers(left: Term, operator: &str, right: Term) -> Term {
    let code = format!("{} {operator} {}", to_operand(&left.code), to_operand(&right.code));
    Term { code, data_type: Type::Number, guards: [left.guards, right.guards].concat() }
}

fn translate_numeric_comparison(left: Term, operator: &str, right: Term) -> String {
    // Empty text coerces to 0. The expression needs that coercion only if 0 could satisfy the comparison.
    let zero_may_match = right.to_literal_number().is_none_or(|number| match 0.0_f64.total_cmp(&number) {
        std::cmp::Ordering::Less => operator.contains('<'),
        std::cmp::Ordering::Equal => operator.contains('='),
        std::cmp::Ordering::Greater => operator.contains('>'),
    });
    let left = if zero_may_match { left.into_number() } else { left.into_float() };
    let Term { code, guards, .. } = combine_numbers(left, operator, right.into_number());
    join_with_and(guards.into_iter().chain([code]))
}

fn unescape_string(text: &str) -> Result<String> {
    let mut rest = text.chars();
    let mut unescaped = String::new();
    while let Some(c) = rest.next() {
        unescaped.push(match (c == '\\').then(|| rest.next()).flatten() {
            None => c,
            Some('n') => '\n',
            Some('t') => '\t',
            Some(other) if other.is_alphanumeric() => {
                return Err(format!("unknown escape in {}", quote_string(text)));
            }
            Some(other) => other,
        });
    }
    Ok(unescaped)
}
