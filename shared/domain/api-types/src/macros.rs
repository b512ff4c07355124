//! Macros that add the common derives to request and response types.

/// Declares request types, which reject unknown fields. A client may omit an `Option` field, and also a `bool` or `Map`
/// field without `#[serde_with(skip_apply)]`.
macro_rules! requests {
    ($($item:item)*) => {$(
        #[serde_with::apply(bool => #[serde(default)], Map => #[serde(default)])]
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        #[serde(deny_unknown_fields)]
        $item
    )*};
}

/// Declares response types, which ignore unknown fields when deserialized.
macro_rules! responses {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        $item
    )*};
}
