//! Request types for secrets.

requests! {
    pub struct SecretName {
        /// A worker group, or `notify` for the secrets of webhooks.
        pub scope: String,
        pub name: String,
    }

    pub struct SetSecret {
        /// A worker group, or `notify` for the secrets of webhooks.
        pub scope: String,
        pub name: String,
        pub value: String,
    }
}
