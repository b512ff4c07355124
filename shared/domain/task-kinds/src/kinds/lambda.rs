//! The `lambda` task kind.

use crate::{Form, KindDescriptor, field::declare_fields};
use serde_json::Value;

const DOC: &str = "A call to your own Lambda function. Its output is `response`.";
pub(super) const DESCRIPTOR: KindDescriptor = KindDescriptor::new("lambda", Form::Fields(FIELDS), DOC);

declare_fields! {
    required {
        function: String = (Text, "The function's name or ARN, optionally with `:alias` or `:version`.");
    }
    optional {
        #[serde(deserialize_with = "crate::field::deserialize_present")]
        payload: Option<Value> = (Json, "The event that it is given.");
    }
}
