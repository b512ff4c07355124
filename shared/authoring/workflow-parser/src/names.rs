//! Validation rules for each kind of name. Each violation has a cause and a remedy.

use crate::sink::is_invisible;
use spyhop_formatting::quote_input;
use spyhop_primitives::NOTIFY_SCOPE;
use spyhop_workflow_model::limits::NAME_CHARS;

/// Displayed as a noun phrase for messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum NameKind {
    #[strum(to_string = "a workflow")]
    Workflow,
    #[strum(to_string = "a task")]
    Task,
    #[strum(to_string = "a pool")]
    Pool,
    #[strum(to_string = "an output")]
    Output,
    #[strum(to_string = "a worker group")]
    Group,
    #[strum(to_string = "a secret")]
    Secret,
    #[strum(to_string = "a parameter")]
    Param,
    #[strum(to_string = "an environment variable")]
    Env,
}

/// Environment variables that control the shell, an interpreter or the network. Anyone who may start a run sets its
/// parameters, and must not be able to use them to choose what code runs or where data goes.
#[rustfmt::skip]
const RESERVED: &[&str] = &[
    "_", "PATH", "HOME", "USER", "LOGNAME", "SHELL", "PWD", "OLDPWD", "TMPDIR", "TZ", "LANG", "IFS", "CDPATH",
    "GLOBIGNORE", "SHELLOPTS", "PS4", "POSIXLY_CORRECT", "UID", "EUID", "PPID", "RANDOM", "SECONDS", "LINENO",
    "GROUPS", "GCONV_PATH", "GLIBC_TUNABLES", "CLASSPATH", "JAVA_HOME", "JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS",
    "_JAVA_OPTIONS", "NODE_OPTIONS", "NODE_PATH", "PERL5OPT", "PERL5LIB", "RUBYOPT", "RUBYLIB", "GIT_SSH_COMMAND",
    "SPARK_HOME", "SPARK_CONF_DIR", "SPARK_SUBMIT_OPTS", "PYSPARK_PYTHON", "PYSPARK_DRIVER_PYTHON", "FLINK_HOME",
    "FLINK_CONF_DIR", "HADOOP_CONF_DIR", "SSL_CERT_FILE", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY",
    "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy",
];
const RESERVED_PREFIXES: &[&str] = &["SPYHOP_", "AWS_", "LD_", "DYLD_", "LC_", "BASH", "PYTHON"];

impl NameKind {
    /// Validates `name`. The error is `(cause, remedy)`.
    pub fn check(self, name: &str) -> Result<(), (String, String)> {
        let max_chars = if self == Self::Group { 32 } else { NAME_CHARS };
        let is_variable = matches!(self, Self::Param | Self::Env);
        let has_reserved_prefix = RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        let charset_remedy = match self {
            Self::Group => "use `a` to `z`, digits and `-`",
            Self::Secret => "use ASCII letters, digits, `_`, `.` and `-`",
            Self::Param | Self::Env => "scripts read it as a variable, so use ASCII letters, digits and `_`",
            _ => "use any visible characters but `#`, `/`, `@`, `[` and `]`",
        };
        let (reason, remedy): (&str, &str) = match self {
            _ if name.is_empty() => ("it is empty", "give it a name"),
            _ if name.chars().count() > max_chars => {
                (&format!("it is longer than the limit of {max_chars} characters"), "shorten it")
            }
            _ if name.contains("{{") => ("this name is not a template", "write the name out"),
            _ if let Some(character) = name.chars().find(|character| !self.allows_char(*character)) => {
                (&format!("it contains `{character}`"), charset_remedy)
            }
            _ if name.trim() != name => ("it starts or ends with a space", "remove the space"),
            _ if name == "." || name == ".." => ("it would be read as a directory", "use a word"),
            Self::Group if name.starts_with('-') => ("it starts with `-`", "start it with a letter"),
            Self::Group if name == NOTIFY_SCOPE => ("the secrets of `notify` use it", "choose another"),
            _ if is_variable && name.starts_with(|first: char| first.is_ascii_digit()) => {
                ("it starts with a digit", "start it with a letter")
            }
            Self::Env if name.starts_with("SPYHOP_") => {
                ("spyhop sets the `SPYHOP_` variables", "drop the prefix")
            }
            Self::Param if has_reserved_prefix || RESERVED.contains(&name) => {
                let reason = "it would replace a variable that the task's programs rely on";
                let rename = format!("rename it, for example to `my_{}`", name.to_lowercase());
                (reason, &format!("{rename}; to set the variable on purpose, use `env`"))
            }
            _ => return Ok(()),
        };
        Err((format!("{} cannot name {self}: {reason}", quote_input(name)), remedy.to_owned()))
    }

    fn allows_char(self, character: char) -> bool {
        match self {
            Self::Group => matches!(character, 'a'..='z' | '0'..='9' | '-'),
            Self::Secret => character.is_ascii_alphanumeric() || "_.-".contains(character),
            Self::Param | Self::Env => character.is_ascii_alphanumeric() || character == '_',
            _ => !"#/@[]".contains(character) && !character.is_control() && !is_invisible(character),
        }
    }
}
