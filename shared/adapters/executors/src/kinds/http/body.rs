//! A response's body, decoded by its declared charset as it arrives, and searched at any size.

use anyhow::{Result, bail};
use encoding_rs::{Decoder, Encoding, UTF_8, WINDOWS_1252};
use mime::Mime;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap};
use spyhop_worker_protocol::Outcome;

pub struct Body<'a> {
    /// The decodings that are still plausible, the most likely first. The last is the declared one.
    decodings: Vec<Decoding<'a>>,
    /// A `Content-Encoding` such as `gzip`, which a server applies only if the task's `headers` ask for it.
    compression: Option<String>,
}

struct Decoding<'a> {
    decoder: Decoder,
    /// The start of the text: all of it, or more than an output can hold.
    prefix: String,
    is_malformed: bool,
    searches: Vec<Search<'a>>,
}

#[derive(Clone, Default)]
struct Search<'a> {
    needle: &'a str,
    /// The end of the text so far, in case a match spans two chunks.
    window: Vec<u8>,
    is_found: bool,
}

impl<'a> Body<'a> {
    pub fn new(headers: &HeaderMap, needles: impl Iterator<Item = &'a str>) -> Self {
        let get_header = |name| headers.get(name)?.to_str().ok();
        let content_type = get_header(CONTENT_TYPE).and_then(|value| value.parse::<Mime>().ok());
        let charset = content_type.as_ref().and_then(|mime| mime.get_param(mime::CHARSET));
        let declared = charset.and_then(|name| Encoding::for_label_no_replacement(name.as_str().as_bytes()));
        let declared = declared.unwrap_or(UTF_8);
        // Many servers label UTF-8 as ISO-8859-1 or ASCII by default. Real text in those is not valid UTF-8,
        // unless both readings agree.
        let encodings = (declared == WINDOWS_1252).then_some(UTF_8).into_iter().chain([declared]);
        let searches = Vec::from_iter(needles.map(|needle| Search { needle, ..Search::default() }));
        let create_decoding = |encoding: &'static Encoding| Decoding {
            decoder: encoding.new_decoder(),
            prefix: String::new(),
            is_malformed: false,
            searches: searches.clone(),
        };
        let is_compression =
            |name: &String| ["gzip", "x-gzip", "deflate", "br", "zstd", "compress"].contains(&&**name);
        let compression = get_header(CONTENT_ENCODING).map(str::to_ascii_lowercase).filter(is_compression);
        Self { decodings: encodings.map(create_decoding).collect(), compression }
    }

    pub fn push(&mut self, chunk: &[u8], is_last: bool) {
        self.decodings.iter_mut().for_each(|decoding| decoding.push(chunk, is_last));
        if self.decodings.len() > 1 && self.decodings[0].is_malformed {
            self.decodings.remove(0);
        }
    }

    /// Returns the text, or enough of it to exceed the limit on outputs. `None` if the body is not valid text.
    pub fn get_text(&self) -> Option<&str> {
        (!self.decodings[0].is_malformed).then(|| self.get_lossy_text())
    }

    pub fn get_lossy_text(&self) -> &str {
        &self.decodings[0].prefix
    }

    /// `needle` must be one of those given to [`Self::new`]. Fails if the body could contain it in another encoding.
    pub fn contains(&self, needle: &str) -> Result<bool> {
        let decoding = &self.decodings[0];
        if decoding.searches.iter().any(|search| search.needle == needle && search.is_found) {
            return Ok(true);
        }
        if let Some(compression) = self.compression.as_ref().filter(|_| !decoding.prefix.is_empty()) {
            let remedy = "remove its `Accept-Encoding` header";
            bail!("cannot search for `{needle}` in a {compression} response; {remedy}");
        }
        if decoding.is_malformed && !needle.is_ascii() {
            let charset = decoding.decoder.encoding().name();
            bail!(
                "cannot search for `{needle}` in a response that is not valid {charset}; the server must \
                 declare its charset in `Content-Type`"
            );
        }
        Ok(false)
    }
}

impl Decoding<'_> {
    fn push(&mut self, chunk: &[u8], is_last: bool) {
        let capacity = self.decoder.max_utf8_buffer_length(chunk.len());
        let mut text = String::with_capacity(capacity.expect("a chunk is far below usize::MAX"));
        let (_, _, has_replacements) = self.decoder.decode_to_string(chunk, &mut text, is_last);
        self.is_malformed |= has_replacements;
        for search in self.searches.iter_mut().filter(|search| !search.is_found) {
            search.window.extend_from_slice(text.as_bytes());
            search.is_found = memchr::memmem::find(&search.window, search.needle.as_bytes()).is_some();
            search.window.drain(..search.window.len().saturating_sub(search.needle.len()));
        }
        if self.prefix.len() <= Outcome::MAX_OUTPUT_BYTES {
            self.prefix.push_str(&text);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_decoded_and_found_however_it_is_chunked() {
        let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
        let shift_jis_bytes = encoding_rs::SHIFT_JIS.encode("状態:失敗").0.into_owned();
        for (content_type, bytes, expected) in [
            ("text/plain; charset=GBK", encoding_rs::GBK.encode("状态:失败").0.into_owned(), "状态:失败"),
            ("text/plain;Charset=\"shift_jis\"", shift_jis_bytes, "状態:失敗"),
            ("text/plain; charset=utf-16le", utf16("state:failed"), "state:failed"),
            ("text/plain", utf16("\u{feff}state:failed"), "state:failed"),
            ("text/plain; charset=ISO-8859-1", b"\xe9tat:\xe9chou\xe9".into(), "état:échoué"),
            ("text/plain; charset=ISO-8859-1", "état:échoué".into(), "état:échoué"),
            ("text/plain; charset=utf8mb4", "状态:失败".into(), "状态:失败"),
        ] {
            let headers = HeaderMap::from_iter([(CONTENT_TYPE, content_type.parse().unwrap())]);
            let needle = expected.split_once(':').unwrap().1;
            for chunk_size in 1..=bytes.len() {
                let mut body = Body::new(&headers, [needle, "成功"].into_iter());
                bytes.chunks(chunk_size).for_each(|chunk| body.push(chunk, false));
                body.push(&[], true);
                assert_eq!(body.get_text(), Some(expected), "{content_type}");
                assert!(body.contains(needle).unwrap() && !body.contains("成功").unwrap(), "{content_type}");
            }
        }
    }
}
