//! The escaping of Spark and Flink SQL literals. The redactor also masks secrets in this encoding.

/// Escapes, as `prefix` and four hexadecimal digits, each character that a client could interpret before the script
/// reaches the engine.
pub fn escape_unicode(value: &str, prefix: &str) -> String {
    let escape = |c: char| match c.is_ascii_alphanumeric() || " _.,:+=@/-".contains(c) {
        true => c.to_string(),
        false => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("{prefix}{unit:04X}")).collect(),
    };
    // Clients strip what looks like a comment without regard for quotes.
    value.chars().map(escape).collect::<String>().replace("--", &format!("-{prefix}002D"))
}
