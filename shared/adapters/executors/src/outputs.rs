//! Collects a task's outputs: from `$SPYHOP_OUTPUT`, from `$SPYHOP_OUTPUT_DIR` and from its kind.
//!
//! An invalid output is omitted and recorded as an error, so that the valid ones survive a failure.

use anyhow::{Context, Error, Result, anyhow, ensure};
use nix::fcntl::OFlag;
use spyhop_worker::Mask;
use spyhop_worker_protocol::{OUTPUT_NAME_RULE, Outcome, OutputSize, Outputs, is_valid_output_name};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::{os::unix::fs::OpenOptionsExt, path::Path};

/// The maximum size of the file `$SPYHOP_OUTPUT`. It exceeds the limit on outputs, because a name may be set many
/// times.
const MAX_FILE_BYTES: usize = 1 << 20;
/// The number of recorded errors after which `OutputCollector::add_error` drops further ones.
const MAX_ERRORS: usize = 10;
const TOO_LARGE_MESSAGE: &str =
    "has more than 64 KiB of outputs; store large data elsewhere, and output its location";
const MULTILINE_HINT: &str = "write a value of several lines to the file $SPYHOP_OUTPUT_DIR/NAME";

#[derive(Default)]
pub struct OutputCollector {
    pub values: Outputs,
    /// Each message is phrased to follow the task's name. It gives a line's number and not its text, which could be
    /// part of a secret.
    pub errors: Vec<Error>,
}

impl OutputCollector {
    fn add_error(&mut self, error: Error) {
        if self.errors.len() < MAX_ERRORS {
            self.errors.push(error);
        }
    }

    /// Reads what a command wrote to `$SPYHOP_OUTPUT` (`file`) and `$SPYHOP_OUTPUT_DIR` (`directory`).
    pub fn read_outputs(&mut self, file: &Path, directory: &Path) {
        match read_prefix(file, OFlag::empty(), MAX_FILE_BYTES + 1) {
            Ok(content) if content.len() > MAX_FILE_BYTES => {
                self.add_error(anyhow!(TOO_LARGE_MESSAGE));
                self.parse(&content[..memchr::memrchr(b'\n', &content).unwrap_or(0)]);
            }
            Ok(content) => self.parse(&content),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => self.add_error(anyhow!("left a $SPYHOP_OUTPUT that cannot be read: {error}")),
        }
        if let Err(error) = self.read_directory(directory) {
            self.add_error(error);
        }
    }

    fn read_directory(&mut self, directory: &Path) -> Result<()> {
        const UNREADABLE: &str = "left a $SPYHOP_OUTPUT_DIR that cannot be read";
        let entries = match fs::read_dir(directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            entries => entries.context(UNREADABLE)?,
        };
        let mut total_bytes = 0;
        for entry in entries {
            let entry = entry.context(UNREADABLE)?;
            let name = entry.file_name().to_string_lossy().into_owned();
            match read_value(&entry, &name) {
                Ok(_) if self.values.remove(&name).is_some() => self.add_error(anyhow!(
                    "set the output `{name}` in both $SPYHOP_OUTPUT and $SPYHOP_OUTPUT_DIR"
                )),
                Ok(value) => {
                    total_bytes += name.len() + value.len();
                    self.values.insert(name, value);
                    ensure!(total_bytes <= 16 * MAX_FILE_BYTES, TOO_LARGE_MESSAGE);
                }
                Err(error) => self.add_error(error),
            }
        }
        Ok(())
    }

    /// Parses `name=value` lines, and blocks from `name<<MARKER` to `MARKER`.
    fn parse(&mut self, content: &[u8]) {
        let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
        let mut lines = content.split_inclusive(|byte| *byte == b'\n').map(strip_line_ending).zip(1..);
        while let Some((line, line_number)) = lines.next() {
            let text = String::from_utf8_lossy(line);
            if text.trim().is_empty() {
                continue;
            }
            let (name, rest) = text.split_at(text.find(['=', '<']).unwrap_or(0));
            let location = format!("line {line_number} of $SPYHOP_OUTPUT");
            let value = match rest.strip_prefix("<<").map(str::trim) {
                None if is_valid_output_name(name) && rest.starts_with('=') => {
                    Some(line[name.len() + 1..].to_vec())
                }
                Some(marker) if is_valid_output_name(name) && !marker.is_empty() => {
                    read_block(lines.by_ref().map(|(line, _)| line), marker)
                }
                _ => {
                    let cause = format!("wrote {location}, which is not `name=value`");
                    self.add_error(anyhow!("{cause}; {OUTPUT_NAME_RULE}; {MULTILINE_HINT}"));
                    continue;
                }
            };
            self.values.remove(name);
            match value.map(String::from_utf8) {
    Some(Ok(value)) => drop(self.values.insert(name.into(), value)),
    Some(Err(_)) => self.add_error(anyhow!("wrote a value that is not UTF-8 on {location}")),
                None => self.add_error(anyhow!(
                    "never ended the output `{name}`, begun on {location}; its end marker must be alone on a line, \
                     or {MULTILINE_HINT}"
                )),
}
        }
    }

    /// Removes each output that contains a credential.
    pub fn remove_secrets(&mut self, mask: &Mask) {
        for (name, value) in std::mem::take(&mut self.values) {
            // Joined, because a line of a `.env` secret parses as an output.
            match mask.find_secret_name(&format!("{name}={value}")) {
                Some(secret) => self.add_error(anyhow!(
                    "put the secret `{secret}` in its output `{name}`; give the secret to each task that needs it"
                )),
                None => drop(self.values.insert(name, value)),
            }
        }
    }

    /// Keeps the smallest outputs that together fit in an attempt's item.
    pub fn enforce_size_limit(&mut self) {
        let mut entries = Vec::from_iter(std::mem::take(&mut self.values));
        entries.sort_by_key(|(name, value)| name.len() + value.len());
        let mut size = OutputSize::default();
        for (name, value) in entries {
            if !size.add(&name, &value) {
                return self.add_error(anyhow!(TOO_LARGE_MESSAGE));
            }
            self.values.insert(name, value);
        }
    }

    /// Whether one more output would be within the size limit.
    pub fn has_capacity(&self, name: &str, value: &str) -> bool {
        let mut size = OutputSize::default();
        self.values.iter().all(|(name, value)| size.add(name, value)) && size.add(name, value)
    }
}

fn strip_line_ending(text: &[u8]) -> &[u8] {
    text.strip_suffix(b"\r\n").or(text.strip_suffix(b"\n")).unwrap_or(text)
}

/// Returns the lines before the line `marker`, joined. Returns `None` if there is no such line, or if another block
/// opens with `marker` first: this block's end marker was then appended to a value that had no final newline.
fn read_block<'a>(lines: impl Iterator<Item = &'a [u8]>, marker: &str) -> Option<Vec<u8>> {
    let (mut block, mut has_repeated_marker) = (Vec::new(), false);
    for line in lines {
        let text = String::from_utf8_lossy(line);
        if text == marker {
            return (!has_repeated_marker).then(|| block.join(&b'\n'));
        }
        has_repeated_marker |= text.rsplit_once("<<").is_some_and(|(_, other)| other.trim() == marker);
        block.push(line);
    }
    None
}

/// Reads one file of `$SPYHOP_OUTPUT_DIR`, without its final line ending.
fn read_value(entry: &fs::DirEntry, name: &str) -> Result<String> {
    let path = format!("$SPYHOP_OUTPUT_DIR/{name}");
    ensure!(is_valid_output_name(name), "wrote {path}, but {OUTPUT_NAME_RULE}");
    // Rejects symlinks: one that a container created would be resolved outside the container.
    ensure!(entry.file_type().is_ok_and(|kind| kind.is_file()), "made {path}, which is not a regular file");
    // Two extra bytes allow a final CRLF, and the third detects an oversized value.
    let content = read_prefix(&entry.path(), OFlag::O_NOFOLLOW, Outcome::MAX_OUTPUT_BYTES + 3)
        .with_context(|| format!("left {path}, which cannot be read"))?;
    let value = strip_line_ending(&content);
    ensure!(value.len() <= Outcome::MAX_OUTPUT_BYTES, TOO_LARGE_MESSAGE);
    String::from_utf8(value.into()).map_err(|_| anyhow!("wrote {path}, which is not UTF-8"))
}

fn read_prefix(path: &Path, flags: OFlag, max_bytes: usize) -> io::Result<Vec<u8>> {
    // O_NONBLOCK, in case the task has put a FIFO there.
    let file = File::options().read(true).custom_flags((flags | OFlag::O_NONBLOCK).bits()).open(path)?;
    let mut content = Vec::new();
    file.take(max_bytes as u64).read_to_end(&mut content)?;
    Ok(content)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(content: impl AsRef<[u8]>) -> OutputCollector {
        let mut collector = OutputCollector::default();
        collector.parse(content.as_ref());
        collector
    }

    #[test]
    fn lines_and_blocks_are_parsed() {
        let outputs =
            parse("\u{feff}a=1\r\n\r\nb=x=y<<z \na=2\n行数<<END\r\nBACKEND\r\n\r\nb=3\r\nEND\r\nempty=");
        let expected = [("a", "2"), ("b", "x=y<<z "), ("empty", ""), ("行数", "BACKEND\n\nb=3")];
        assert_eq!(outputs.values, expected.map(|(name, value)| (name.into(), value.into())).into());
        assert!(outputs.errors.is_empty());
    }

    #[test]
    fn mutated_files_parse_or_report_a_line_number() {
        let corpus = ["a=1\nb=x y<<z\n行数<<END\r\none, two\n\nEND\nempty=\n"];
        spyhop_fuzz_support::fuzz(&corpus, 5_000, |text| {
            let errors = parse(text).errors;
            assert!(errors.iter().all(|error| error.to_string().contains("line ")), "{errors:?}");
            errors.is_empty()
        });
    }

    #[test]
    fn malformed_lines_are_reported_and_valid_ones_are_kept() {
        for malformed_line in
            [&b"oops"[..], b"=1", b"a b=1", b"a =1", b"a<b", b"a<<", b"a<<END\nx", b"a=\xff", b"\xff=1"]
        {
            let outputs = parse([b"ok=1\n", malformed_line, b"\n"].concat());
            assert!(outputs.errors[0].to_string().contains("line 2 of $SPYHOP_OUTPUT"), "{malformed_line:?}");
            assert_eq!(outputs.values, [("ok".into(), "1".into())].into());
        }
    }

    #[test]
    fn blocks_are_never_merged() {
        let mut random = fastrand::Rng::with_seed(16);
        for _ in 0..2000 {
            let (mut content, mut expected, mut is_well_formed) = (String::new(), Outputs::new(), true);
            for name in ["a", "b", "c"] {
                let value = random.choice(["x", "x\ny", "k=v", "x y"]).unwrap();
                let (marker, ending) =
                    (random.choice(["END", "EOF"]).unwrap(), random.choice(["\n", ""]).unwrap());
                content += &format!("{name}<<{marker}\n{value}{ending}{marker}\n");
                expected.insert(name.into(), value.into());
                is_well_formed &= ending == "\n";
            }
            let outputs = parse(&content);
            assert_eq!(outputs.errors.is_empty(), is_well_formed, "{content}");
            let is_expected = |(name, value): (&String, &String)| expected.get(name) == Some(value);
            assert!(outputs.values.iter().all(is_expected), "{content}");
        }
    }
}
