//! The `http` task kind.

use crate::{Form, KindDescriptor, field::declare_fields};
use serde_json::Value;
use std::collections::BTreeMap;

const DOC: &str = "An HTTP request. Its outputs are `status` and `body`.";
pub(super) const DESCRIPTOR: KindDescriptor = KindDescriptor {
    polling: crate::Polling::Until,
    exclusive: &["json", "form", "body"],
    ..KindDescriptor::new("http", Form::Fields(FIELDS), DOC)
};

declare_fields! {
    required {
        url: String = (TextOrSecret, "An `http` or `https` URL. Put values in `query`, which encodes them.");
    }
    optional {
        method: Option<String> = (Keyword(METHODS), "The default is GET, or POST with a body.");
        query: BTreeMap<String, String> = (TextMap, "Parameters added to the URL.");
        headers: BTreeMap<String, String> = (TextMap, "Request headers.");
        bearer: Option<String> = (TextOrSecret, "A token, sent as `Authorization: Bearer`.");
        #[serde(deserialize_with = "crate::field::deserialize_present")]
        json: Option<Value> = (Json, "A JSON body.");
        form: Option<BTreeMap<String, String>> = (TextMap, "A URL-encoded form body.");
        body: Option<String> = (TextOrSecret, "A body, sent as it is.");
        status: Vec<u64> = (Integers, "The statuses that count as success. The default is any 2xx, and with `until` also 404.");
        contains: Option<String> = (Text, "Text that the response's body must contain.");
        not_contains: Option<String> = (Text, "Text that the response's body must not contain.");
    }
}

const METHODS: &[&str] = &["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];
