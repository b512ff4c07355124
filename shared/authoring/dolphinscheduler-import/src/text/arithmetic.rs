//! Evaluates the integer arithmetic of offsets in `$[…]`. If it contains a parameter, the result is an expression.

use super::{Text, apply_filter, to_operand};
use std::{iter::Peekable, str::Chars};

#[derive(Clone, Debug, PartialEq, strum::Display)]
pub enum Amount {
    #[strum(to_string = "{0}")]
    Constant(i64),
    #[strum(to_string = "{0}")]
    Expression(String),
}

/// Evaluates `formula`, a substring of `full_text.to_masked()`. Returns `None` if it is invalid or overflows.
pub fn evaluate_formula(formula: &str, full_text: &Text) -> Option<Amount> {
    let formula = formula.replace(' ', "");
    let mut parser = Parser { rest: formula.chars().peekable(), full_text };
    let amount = (formula.len() < 200).then(|| parser.parse_binary(0))??;
    parser.rest.peek().is_none().then_some(amount)
}

struct Parser<'a> {
    rest: Peekable<Chars<'a>>,
    full_text: &'a Text,
}

impl Parser<'_> {
    fn parse_binary(&mut self, precedence: usize) -> Option<Amount> {
        let Some(operators) = ["+-", "*/"].get(precedence) else { return self.parse_atom() };
        let mut left = self.parse_binary(precedence + 1)?;
        while let Some(operator) = self.rest.next_if(|c| operators.contains(*c)) {
            left = apply_operator(left, operator, self.parse_binary(precedence + 1)?)?;
        }
        Some(left)
    }

    fn parse_atom(&mut self) -> Option<Amount> {
        match self.rest.next()? {
            '+' => self.parse_atom(),
            '-' => apply_operator(Amount::Constant(0), '-', self.parse_atom()?),
            '(' => self.parse_binary(0).filter(|_| self.rest.next() == Some(')')),
            first @ '0'..='9' => {
                let rest = std::iter::from_fn(|| self.rest.next_if(char::is_ascii_digit));
                std::iter::once(first).chain(rest).collect::<String>().parse().ok().map(Amount::Constant)
            }
            mask => {
                let expression = self.full_text.get_masked_segment(mask)?.to_expression().ok()?;
                Some(Amount::Expression(apply_filter(&expression, "int")))
            }
        }
    }
}

fn apply_operator(left: Amount, operator: char, right: Amount) -> Option<Amount> {
    let (Amount::Constant(a), Amount::Constant(b)) = (&left, &right) else {
        let operator = if operator == '/' { "//".into() } else { operator.to_string() };
        let [left, right] = [left, right].map(|side| to_operand(&side.to_string()));
        return Some(Amount::Expression(format!("{left} {operator} {right}")));
    };
    let result = match operator {
        '+' => a.checked_add(*b),
        '-' => a.checked_sub(*b),
        '*' => a.checked_mul(*b),
        _ => a.checked_div(*b),
    };
    result.map(Amount::Constant)
}
