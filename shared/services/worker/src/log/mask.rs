//! Masks secrets in a string, or in a stream where a secret may span several writes.

use aho_corasick::{AhoCorasick, AhoCorasickKind, Match};
use std::{borrow::Cow, sync::Arc};

const REPLACEMENT: &[u8] = b"***";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern {
    pub text: String,
    /// The name of the secret that `text` was derived from.
    pub secret_name: String,
    /// Ignores a match that a letter or digit adjoins. A [`MaskedStream`] does not support this.
    pub is_whole_word: bool,
}

pub struct Mask {
    patterns: Vec<Pattern>,
    matcher: AhoCorasick,
}

impl Mask {
    pub fn new(mut patterns: Vec<Pattern>) -> anyhow::Result<Self> {
        patterns.retain(|pattern| !pattern.text.is_empty());
        patterns.sort();
        patterns.dedup();
        // A DFA, the default for few patterns, is slow to build and large for a long secret.
        let mut builder = AhoCorasick::builder();
        builder.kind(Some(AhoCorasickKind::ContiguousNFA));
        Ok(Self { matcher: builder.build(patterns.iter().map(|pattern| &pattern.text))?, patterns })
    }

    fn find_matches(&self, text: &[u8]) -> impl Iterator<Item = Match> {
        let is_inside_word = move |index: usize| {
            index > 0
                && text.get(index - 1..=index).is_some_and(|pair| pair.iter().all(u8::is_ascii_alphanumeric))
        };
        self.matcher.find_overlapping_iter(text).filter(move |found| {
            !self.patterns[found.pattern()].is_whole_word
                || !is_inside_word(found.start()) && !is_inside_word(found.end())
        })
    }

    /// Returns the name of a secret that occurs in `text`.
    pub fn find_secret_name(&self, text: &str) -> Option<&str> {
        let found = self.find_matches(text.as_bytes()).next()?;
        Some(&self.patterns[found.pattern()].secret_name)
    }

    pub fn apply(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask_prefix(text.as_bytes(), text.len(), &mut 0)).into_owned()
    }

    /// Masks `text[..end]`. On entry, `masked_bytes` is the number of leading bytes that an earlier `***` already
    /// replaced. On return, it is the same count for `text[end..]`.
    fn mask_prefix(&self, text: &[u8], end: usize, masked_bytes: &mut usize) -> Vec<u8> {
        let found = self.find_matches(text).map(|found| (found.start(), found.end()));
        let mut spans: Vec<_> = found.filter(|(start, _)| *start < end).collect();
        spans.sort_unstable();
        let (mut output, mut offset) = (Vec::with_capacity(end), *masked_bytes);
        for (start, match_end) in spans {
            if start >= offset {
                output.extend_from_slice(&text[offset..start]);
                output.extend_from_slice(REPLACEMENT);
            }
            offset = offset.max(match_end);
        }
        output.extend_from_slice(&text[offset.min(end)..end]);
        *masked_bytes = offset.saturating_sub(end);
        output
    }

    /// Returns the offset of the longest suffix of `text` that is a proper prefix of a pattern, or `text.len()`.
    fn find_partial_match(&self, text: &[u8]) -> usize {
        let find_start = |pattern: &[u8]| {
            let earliest = text.len().saturating_sub(pattern.len() - 1);
            let is_start =
                |&offset: &usize| text[offset] == pattern[0] && pattern.starts_with(&text[offset..]);
            (earliest..text.len()).find(is_start)
        };
        let starts = self.patterns.iter().filter_map(|pattern| find_start(pattern.text.as_bytes()));
        starts.min().unwrap_or(text.len())
    }
}

#[derive(Default)]
pub struct MaskedStream {
    mask: Option<Arc<Mask>>,
    /// The last bytes of the input, which are withheld because they may be the start of a secret.
    pending: Vec<u8>,
    /// The number of leading bytes of `pending` that an emitted `***` has already replaced.
    masked_bytes: usize,
}

impl MaskedStream {
    pub fn new(mask: Arc<Mask>) -> Self {
        Self { mask: Some(mask), ..Self::default() }
    }

    /// Returns the masked bytes that are safe to emit. Only a suffix that may start a secret stays in `pending`.
    pub fn push<'a>(&mut self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let Some(mask) = &self.mask else { return bytes.into() };
        self.pending.extend_from_slice(bytes);
        let end = mask.find_partial_match(&self.pending);
        let output = mask.mask_prefix(&self.pending, end, &mut self.masked_bytes);
        self.pending.drain(..end);
        output.into()
    }

    pub fn pending(&self) -> &[u8] {
        &self.pending
    }

    pub fn finish(&mut self) -> Vec<u8> {
        let Some(mask) = &self.mask else { return Vec::new() };
        let pending = std::mem::take(&mut self.pending);
        mask.mask_prefix(&pending, pending.len(), &mut self.masked_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_mask(secrets: &[&str]) -> Arc<Mask> {
        let create_pattern =
            |text: &str| Pattern { text: text.into(), secret_name: "name".into(), is_whole_word: false };
        Arc::new(Mask::new(secrets.iter().copied().map(create_pattern).collect()).unwrap())
    }

    #[test]
    fn overlapping_secrets_are_fully_masked() {
        assert_eq!(create_mask(&["abcd", "cdef", "bc"]).apply("-abcdef-bc-cde"), "-***-***-cde");
    }

    #[test]
    fn text_that_cannot_start_a_secret_is_not_buffered() {
        let mut stream = MaskedStream::new(create_mask(&["hunter2"]));
        assert_eq!(*stream.push(b"working\n"), *b"working\n");
        assert_eq!(*stream.push(b"a hunt"), *b"a ");
        assert_eq!(*stream.push(b"er2!"), *b"***!");
    }

    #[test]
    fn chunked_input_is_masked_like_whole_input() {
        let mut random = fastrand::Rng::with_seed(5);
        let mask = create_mask(&["aab", "abab", "bbba", "cc"]);
        for _ in 0..2000 {
            let text: String = (0..random.usize(..30)).map(|_| random.char('a'..='c')).collect();
            let mut stream = MaskedStream::new(mask.clone());
            let chunks = text.as_bytes().chunks(random.usize(1..6));
            let mut output: Vec<u8> = chunks.flat_map(|chunk| stream.push(chunk).into_owned()).collect();
            output.extend(stream.finish());
            assert_eq!(String::from_utf8(output).unwrap(), mask.apply(&text), "{text}");
            assert_eq!(mask.find_secret_name(&mask.apply(&text)), None);
        }
    }
}
