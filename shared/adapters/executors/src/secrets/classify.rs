//! Heuristics that tell credentials from other text, by a field's name or by a value's shape.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FieldKind {
    Credential,
    /// A host, user name, id or other setting, which may appear in logs and outputs.
    Public,
    Unknown,
}

/// A field whose name ends in one of these words is public, as in `token_uri` or `private_key_id`.
const PUBLIC_SUFFIXES: &str = "id ids name username user login email host hostname server address port endpoint url \
    uri arn path file dir region database dbname db schema bucket project account tenant role type mode method \
    source mechanism algorithm scope version ttl timeout expiry expiration at length policy fingerprint";
/// A name that contains one of these denotes a credential, as in `PGPASSWORD`.
const CREDENTIAL_SUBSTRINGS: &str = "password passwd passphrase passcode secret token credential authorization \
    signature cookie apikey accesskey privatekey accountkey licensekey encryptionkey signingkey masterkey appkey \
    clientkey sharedkey authkey subscriptionkey servicekey sshkey dbpass";
/// These denote a credential only as a whole word of a name, so `bypass` does not.
const CREDENTIAL_WORDS: &str = "pass pwd pw pin sig pat psk sas bearer";

pub fn classify_field(name: &str) -> FieldKind {
    let words = split_words(name);
    let is_listed = |list: &str, word: &String| list.split(' ').any(|entry| entry == word);
    let joined = words.concat();
    // `password_db` is a password, while `db` alone is a database's name.
    let is_qualifier = |word| is_listed("db database user login server account", word);
    let is_credential = CREDENTIAL_SUBSTRINGS.split(' ').any(|entry| joined.contains(entry))
        || words.iter().any(|word| is_listed(CREDENTIAL_WORDS, word));
    match words.last() {
        Some(last) if is_credential && is_qualifier(last) => FieldKind::Credential,
        Some(last) if is_listed(PUBLIC_SUFFIXES, last) => FieldKind::Public,
        _ if is_credential => FieldKind::Credential,
        _ if joined.contains("public") || joined.contains("cert") => FieldKind::Public,
        _ => FieldKind::Unknown,
    }
}

/// Splits at punctuation, digits and camelCase boundaries, and lowercases.
fn split_words(name: &str) -> Vec<String> {
    let (mut spaced, mut previous) = (String::new(), ' ');
    for current in name.chars() {
        if previous.is_lowercase() && current.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if current.is_alphabetic() { current.to_ascii_lowercase() } else { ' ' });
        previous = current;
    }
    spaced.split_whitespace().map(Into::into).collect()
}

/// Whether unrelated data may contain `text` by chance: it is short, a small number or one word.
pub fn is_low_entropy(text: &str) -> bool {
    let length = text.chars().count();
    length < 6
        || length <= 8 && text.bytes().all(|byte| byte.is_ascii_digit())
        || length < 16 && is_word(text)
}

/// Whether `text` is letters in lower, upper or title case, with at most 5 consecutive consonants, as in English.
fn is_word(text: &str) -> bool {
    let has_word_case =
        !text.chars().skip(1).any(char::is_uppercase) || !text.chars().any(char::is_lowercase);
    let is_consonant = |c: char| c.is_ascii() && !"aeiouy".contains(c.to_ascii_lowercase());
    text.chars().all(char::is_alphabetic)
        && has_word_case
        && text.split(|c| !is_consonant(c)).all(|consonants| consonants.len() <= 5)
}

/// Whether `text` alternates between letter cases and digits as generated keys do, and names do not.
pub fn is_random_token(text: &str) -> bool {
    let is_transition = |[left, right]: &[u8; 2]| {
        left.is_ascii_alphanumeric()
            && right.is_ascii_alphanumeric()
            && (left.is_ascii_digit() != right.is_ascii_digit()
                || left.is_ascii_lowercase() && right.is_ascii_uppercase())
    };
    let transition_count = text.as_bytes().array_windows().filter(|pair| is_transition(pair)).count();
    let alphanumeric_count = text.bytes().filter(u8::is_ascii_alphanumeric).count();
    !text.contains(char::is_whitespace) && transition_count >= 3 && transition_count * 5 >= alphanumeric_count
}
