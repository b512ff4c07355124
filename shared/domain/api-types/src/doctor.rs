//! Response types for the health checks.

use serde::{Deserialize, Serialize};
use strum::Display;
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Health {
    #[default]
    Ok,
    Warning,
    Failed,
}

responses! {
    pub struct Finding {
        pub name: String,
        pub health: Health,
        pub detail: String,
        pub remedy: Option<String>,
    }
}
