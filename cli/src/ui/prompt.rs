//! Interactive prompts, which require a terminal.

use super::Stderr;
use anyhow::{Context, Result};
use std::fs::File;
use std::io::{self, IsTerminal};

pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Asks a yes/no `question`. Returns true only for `y` or `yes`, in any letter case.
pub fn confirm(question: &str) -> Result<bool> {
    console::Term::stderr().write_str(&format!("{} [y/N] ", Stderr.bold(Stderr.escape_text(question))))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).context("cannot read the answer")?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Reads a line from `/dev/tty` with echo disabled.
pub fn read_hidden_line(prompt: &str) -> Result<String> {
    let tty = File::options().read(true).write(true).open("/dev/tty").context("cannot open the terminal")?;
    let term = console::Term::read_write_pair(tty.try_clone()?, tty);
    term.write_str(&Stderr.escape_text(prompt))?;
    term.read_secure_line().context("cannot read from the terminal")
}
