//! A seeded mutation fuzzer for the parsers' tests. `SPYHOP_FUZZ_CASES` overrides each test's number of cases.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Syntax and edge-case text of YAML, templates, shell and SQL, which a mutation inserts.
#[rustfmt::skip]
const FRAGMENTS: &[&str] = &[
    "{", "}", "[", "]", "{{", "}}", "{%", "%}", ": ", ", ", "- ", "? ", "&a ", "*a", "<<: ", "!", "!!str ", "|", ">", "#",
    "'", "\"", "\\", "\n", "\n  ", "\r", "\t", "---\n", "null", "~", "0", "-1", "1e999", "99999999999999999999", "数",
    "\u{feff}", "\u{0}", "\u{1b}", "e\u{301}", "🐋", "tasks.", "params.", "item", "secret", "needs: ", "{}", "[]",
    "${", "$[", "$$", "/*", "*/", "--", ";", ":a", "`", "=", "<<", "(", ")", " * ", " ** ", " % ", ".",
];

/// Applies one to three random edits to the words or lines of `text`. An edit may insert a part of `donor`.
fn mutate_text(text: &str, donor: &str, rng: &mut fastrand::Rng) -> String {
    let split_words =
        |text| str::split_inclusive(text, [' ', '\n', ',', ':', '{', '}', '[', ']']).collect::<Vec<_>>();
    let (mut parts, donor_parts) = match rng.bool() {
        true => (split_words(text), split_words(donor)),
        false => (text.split_inclusive('\n').collect(), donor.split_inclusive('\n').collect()),
    };
    for _ in 0..rng.usize(1..4) {
        let (index, other_index) = (rng.usize(..parts.len()), rng.usize(..parts.len()));
        match rng.u8(..5) {
            0 => parts[index] = "",
            1 => parts.swap(index, other_index),
            2 => parts.insert(index, donor_parts[rng.usize(..donor_parts.len())]),
            3 => parts.insert(index, FRAGMENTS[rng.usize(..FRAGMENTS.len())]),
            _ => parts[index] = FRAGMENTS[rng.usize(..FRAGMENTS.len())],
        }
    }
    parts.concat()
}

/// Calls `accepts` on `case_count` mutations of `corpus`, and returns the fraction that it accepted. Panics if
/// `accepts` panics, or unless it accepts more than 2% and rejects more than 2%.
pub fn fuzz(corpus: &[impl AsRef<str>], case_count: u64, accepts: impl Fn(&str) -> bool) -> f64 {
    let case_count = std::env::var("SPYHOP_FUZZ_CASES")
        .map_or(case_count, |count| count.parse().expect("SPYHOP_FUZZ_CASES is an integer"));
    let mut accepted_count = 0;
    for seed in 0..case_count {
        let mut rng = fastrand::Rng::with_seed(seed);
        let [text, donor] = [(); 2].map(|()| rng.choice(corpus).expect("the corpus is not empty").as_ref());
        let input = mutate_text(text, donor, &mut rng);
        let outcome = catch_unwind(AssertUnwindSafe(|| accepts(&input)));
        accepted_count += u64::from(outcome.unwrap_or_else(|_| panic!("seed {seed}:\n{input}")));
    }
    assert!(
        accepted_count.min(case_count - accepted_count) > case_count / 50,
        "{accepted_count} of {case_count} were accepted"
    );
    accepted_count as f64 / case_count as f64
}
