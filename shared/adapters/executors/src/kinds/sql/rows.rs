//! Converts the last result set to outputs. It keeps only the rows that `fetch` needs, so memory use is bounded.

use crate::task::Task;
use anyhow::{Result, ensure};
use serde_json::{Value, value::RawValue};
use spyhop_task_kinds::kinds::sql::Fetch;
use spyhop_worker_protocol::{Outcome, Outputs};
use std::collections::BTreeSet;

/// How a column's text becomes an item of a JSON list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Text,
    /// An integer or a fixed-point number.
    Decimal,
    /// Text that is a JSON value as it is: a boolean, a floating-point number or a JSON document.
    Json,
}

/// A row's values as text. `None` is NULL.
pub type Row = Vec<Option<String>>;

pub struct Rows {
    fetch: Option<Fetch>,
    columns: Vec<(String, ColumnType)>,
    /// For each column, its first value or, with `Fetch::All`, its JSON items joined by commas.
    values: Vec<String>,
    row_count: u64,
    /// The result may have more rows than `row_count`.
    is_truncated: bool,
}

impl Rows {
    pub fn new(fetch: Option<Fetch>) -> Self {
        Self { fetch, columns: Vec::new(), values: Vec::new(), row_count: 0, is_truncated: false }
    }

    /// Starts a result set with `columns`, and discards the previous one, even if the new one has no rows.
    pub fn start_result_set(&mut self, columns: Vec<(String, ColumnType)>) {
        *self = Self { values: vec![String::new(); columns.len()], columns, ..Self::new(self.fetch) };
    }

    /// Calls `decode_row` only if the row is kept.
    pub fn push_row(&mut self, decode_row: impl FnOnce() -> Result<Row>) -> Result<()> {
        self.row_count += 1;
        let is_list = self.fetch == Some(Fetch::All);
        if !is_list && self.row_count == 1 {
            self.values = decode_row()?.into_iter().map(Option::unwrap_or_default).collect();
        } else if is_list && !self.exceeds_output_limit() {
            let lists = self.values.iter_mut().zip(&self.columns);
            for ((list, (_, column_type)), value) in lists.zip(decode_row()?) {
                list.push_str(if list.is_empty() { "" } else { "," });
                list.push_str(&encode_item(value, *column_type));
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.row_count == 0
    }

    /// Returns the first column of the first row.
    pub fn into_scalar(self) -> String {
        self.values.into_iter().next().unwrap_or_default()
    }

    /// Ends the result set early if more rows cannot change the outputs. Returns whether it did.
    pub fn truncate_if_complete(&mut self) -> bool {
        self.is_truncated = match self.fetch {
            Some(Fetch::All) => self.exceeds_output_limit(),
            Some(Fetch::First) => self.row_count > 0,
            None => self.row_count > 1,
        };
        self.is_truncated
    }

    /// Sets the task's outputs, or its `output_error` if the query returned several rows and `fetch` is not set.
    pub fn store_outputs(self, task: &Task<'_>) -> Result<()> {
        let is_sensor = task.job.get_wait_mode() == Some(spyhop_task_kinds::WaitMode::Sensor);
        if is_sensor && self.is_empty() {
            return Ok(());
        }
        if self.fetch.is_none() && self.row_count > 1 {
            let message = format!(
                "the query returned {} rows; add `fetch: all` to its `{}` to make each column a JSON list, or \
                 `fetch: first` to take the first row",
                self.format_row_count(),
                task.job.kind.as_str()
            );
            anyhow::ensure!(!is_sensor, "has no outputs for its `until`: {message}");
            task.log.write_note(format!("There are no outputs: {message}."));
            task.output_error.get_or_init(|| message);
            return Ok(());
        }
        for name in self.find_duplicate_names() {
            task.log.write_note(format!("There is no output `{name}`: several columns have that name."));
        }
        task.outputs.lock().values = self.into_outputs()?;
        Ok(())
    }

    fn format_row_count(&self) -> String {
        format!("{}{}", self.row_count, if self.is_truncated { " or more" } else { "" })
    }

    fn find_duplicate_names(&self) -> BTreeSet<String> {
        let mut seen = BTreeSet::new();
        self.columns.iter().map(|(name, _)| name).filter(|name| !seen.insert(*name)).cloned().collect()
    }

    fn into_outputs(self) -> Result<Outputs> {
        let is_list = self.fetch == Some(Fetch::All);
        if self.row_count == 0 && !is_list {
            return Ok(Outputs::new());
        }
        ensure!(
            !is_list || !self.exceeds_output_limit(),
            "ran its SQL, but the {} rows of `fetch: all` make more than 64 KiB of outputs; select fewer rows \
             or columns, or write them to a table",
            self.format_row_count()
        );
        let duplicate_names = self.find_duplicate_names();
        let outputs = self.columns.into_iter().map(|(name, _)| name).zip(self.values);
        let outputs = outputs.filter(|(name, _)| !duplicate_names.contains(name));
        Ok(outputs.map(|(name, value)| (name, if is_list { format!("[{value}]") } else { value })).collect())
    }

    fn exceeds_output_limit(&self) -> bool {
        let lists = self.columns.iter().zip(&self.values);
        let byte_count: usize = lists.map(|((name, _), items)| name.len() + items.len() + "[]".len()).sum();
        byte_count > Outcome::MAX_OUTPUT_BYTES
    }
}

/// A value that JSON has no exact form for, such as `NaN`, becomes a string.
fn encode_item(value: Option<String>, column_type: ColumnType) -> String {
    let Some(text) = value else { return "null".into() };
    let may_be_unquoted = match column_type {
        ColumnType::Text => false,
        ColumnType::Decimal => is_exact_number(&text),
        ColumnType::Json => true,
    };
    let is_valid_json = may_be_unquoted && serde_json::from_str::<&RawValue>(&text).is_ok();
    if is_valid_json { text } else { Value::from(text).to_string() }
}

/// Whether a template, which reads JSON numbers as 64-bit integers or floats, gets `text` without rounding.
fn is_exact_number(text: &str) -> bool {
    if !text.contains('.') {
        return text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok();
    }
    let shortest = text.trim_end_matches('0').trim_end_matches('.');
    text.parse::<f64>().is_ok_and(|number| number.to_string() == shortest)
}

#[cfg(test)]
mod tests {
    use super::{ColumnType::*, *};

    #[test]
    fn items_keep_their_type_unless_json_would_change_them() {
        let cases = [
            ("7", Text, r#""7""#),
            ("a\"\n", Text, r#""a\"\n""#),
            ("-7", Decimal, "-7"),
            ("100.50", Decimal, "100.50"),
            ("100.00", Decimal, "100.00"),
            ("18446744073709551615", Decimal, "18446744073709551615"),
            ("18446744073709551616", Decimal, r#""18446744073709551616""#),
            ("1234567890123456.789", Decimal, r#""1234567890123456.789""#),
            ("007", Decimal, r#""007""#),
            ("NaN", Decimal, r#""NaN""#),
            ("1e+100", Json, "1e+100"),
            ("-Infinity", Json, r#""-Infinity""#),
            (r#"{"k": [true]}"#, Json, r#"{"k": [true]}"#),
        ];
        for (text, column_type, expected) in cases {
            assert_eq!(encode_item(Some(text.into()), column_type), expected);
        }
    }

    #[test]
    fn a_list_fits_exactly_or_is_an_error() {
        let fetch_text = |length: usize| {
            let mut rows = Rows::new(Some(Fetch::All));
            rows.start_result_set(vec![("c".into(), Text)]);
            rows.push_row(|| Ok(vec![Some("x".repeat(length))])).unwrap();
            rows.into_outputs()
        };
        let max_length = Outcome::MAX_OUTPUT_BYTES - r#"c[""]"#.len();
        assert_eq!(fetch_text(max_length).unwrap()["c"].len(), max_length + 4);
        assert!(fetch_text(max_length + 1).unwrap_err().to_string().contains("64 KiB"));
    }
}
