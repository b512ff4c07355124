//! The error of a job's validation.

use std::fmt;

/// Displayed as `cause; remedy`.
#[derive(Debug, PartialEq, Eq)]
pub struct ValidationError {
    pub cause: String,
    pub remedy: Option<String>,
}

impl ValidationError {
    pub(crate) fn new(cause: String) -> Self {
        Self { cause, remedy: None }
    }

    pub(crate) fn with_remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }
}

impl fmt::Display for ValidationError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.remedy.iter().try_for_each(|remedy| write!(f, "; {remedy}"))
    }
}
