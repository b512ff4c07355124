//! Reads the pages of an Athena or Redshift result into outputs, as the `sql` kind converts its rows.

use super::api::{get_items, get_text};
use super::client::JobClient;
use crate::kinds::sql::rows::{ColumnType, Row, Rows};
use crate::task::Task;
use anyhow::Result;
use serde_json::Value;
use spyhop_task_kinds::kinds::sql::Fetch;

pub struct ResultApi {
    pub action: &'static str,
    pub columns_path: &'static str,
    /// This path and the next are relative to a column.
    pub name_path: &'static str,
    pub type_path: &'static str,
    pub rows_path: &'static str,
    /// Relative to a row.
    pub cells_path: &'static str,
    /// Whether the first row may repeat the columns' names.
    pub has_header_row: bool,
}

impl ResultApi {
    pub async fn store_rows(
        &self,
        task: &Task<'_>,
        client: &JobClient,
        input: Value,
        fetch: Option<Fetch>,
    ) -> Result<()> {
        let (mut rows, mut is_first_page) = (Rows::new(fetch), true);
        let read_page = |page: &Value| {
            let decode_row = |row| Row::from_iter(get_items(row, self.cells_path).iter().map(decode_cell));
            let mut page_rows = get_items(page, self.rows_path).iter().map(decode_row).peekable();
            if std::mem::take(&mut is_first_page) {
                let columns = Vec::from_iter(
                    get_items(page, self.columns_path).iter().map(|column| self.parse_column(column)),
                );
                let header = Row::from_iter(columns.iter().map(|(name, _)| Some(name.clone())));
                page_rows.next_if(|row| self.has_header_row && *row == header);
                rows.start_result_set(columns);
            }
            let result = page_rows.try_for_each(|row| rows.push_row(|| Ok(row)));
            let is_last_page = get_text(page, "/NextToken").is_none();
            (result.is_err() || is_last_page || rows.truncate_if_complete()).then_some(result)
        };
        client.visit_pages(self.action, input, "NextToken", read_page).await?.transpose()?;
        rows.store_outputs(task)
    }

    fn parse_column(&self, column: &Value) -> (String, ColumnType) {
        let column_type = match get_text(column, self.type_path).unwrap_or_default() {
            "tinyint" | "smallint" | "integer" | "bigint" | "decimal" | "int2" | "int4" | "int8"
            | "numeric" => ColumnType::Decimal,
            "boolean" | "float" | "real" | "double" | "json" | "bool" | "float4" | "float8" | "super" => {
                ColumnType::Json
            }
            _ => ColumnType::Text,
        };
        (get_text(column, self.name_path).unwrap_or_default().into(), column_type)
    }
}

/// A cell has one field, named for its type. NULL has no field in Athena, and `isNull` in Redshift.
fn decode_cell(cell: &Value) -> Option<String> {
    let (_, value) = cell.as_object()?.iter().find(|(name, value)| *name != "isNull" && !value.is_null())?;
    Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}
