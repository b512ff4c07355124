//! Renders typed requests in DynamoDB's expression syntax, for the backends that speak it.

use crate::{Condition, Item, Update, Value};

/// The expressions of one request.
#[derive(Default)]
pub struct Expressions {
    pub condition: Option<String>,
    pub update: Option<String>,
    /// The value of each placeholder. `None` if there are none, because DynamoDB rejects an empty map.
    pub values: Option<Item>,
}

impl Expressions {
    pub fn from_condition(condition: Option<&Condition>) -> Self {
        let mut expressions = Self::default();
        expressions.condition = condition.map(|condition| expressions.render(condition));
        expressions
    }

    pub fn from_update(update: &Update) -> Self {
        let mut expressions = Self::from_condition(Some(&update.condition));
        let mut bind = |name, value: &Value| expressions.bind(name, value);
        let assignments: Vec<_> = update
            .assignments
            .iter()
            .map(|(name, value)| format!("{name} = {}", bind(name, value)))
            .collect();
        let increments = update.increments.iter().map(|name| format!("{name} {}", bind(name, &1.into())));
        let removals = update.removals.iter().map(|name| name.to_string());
        let clauses = [("SET", assignments), ("ADD", increments.collect()), ("REMOVE", removals.collect())];
        let clauses = clauses.iter().filter(|(_, actions)| !actions.is_empty());
        let clauses: Vec<_> =
            clauses.map(|(verb, actions)| format!("{verb} {}", actions.join(", "))).collect();
        Self { update: Some(clauses.join(" ")), ..expressions }
    }

    /// Returns a new placeholder for `value`, such as `:wake_at1`.
    fn bind(&mut self, name: &str, value: &Value) -> String {
        let values = self.values.get_or_insert_default();
        let placeholder = format!(":{name}{}", values.len());
        values.insert(placeholder.clone(), value.clone());
        placeholder
    }

    fn render(&mut self, condition: &Condition) -> String {
        match condition {
            Condition::Exists(name) => format!("attribute_exists({name})"),
            Condition::NotExists(name) => format!("attribute_not_exists({name})"),
            Condition::Equal(name, value) => format!("{name} = {}", self.bind(name, value)),
            Condition::Less(name, value) => format!("{name} < {}", self.bind(name, value)),
            Condition::LessOrEqual(name, value) => format!("{name} <= {}", self.bind(name, value)),
            Condition::GreaterOrEqual(name, value) => format!("{name} >= {}", self.bind(name, value)),
            Condition::Between(name, low, high) => {
                format!("{name} BETWEEN {} AND {}", self.bind(name, low), self.bind(name, high))
            }
            Condition::And(operands) => self.join(operands, " AND "),
            Condition::Or(operands) => self.join(operands, " OR "),
        }
    }

    fn join(&mut self, operands: &[Condition], operator: &str) -> String {
        let render_operand = |operand| match self.render(operand) {
            text if matches!(operand, Condition::And(_) | Condition::Or(_)) => format!("({text})"),
            text => text,
        };
        operands.iter().map(render_operand).collect::<Vec<_>>().join(operator)
    }
}
