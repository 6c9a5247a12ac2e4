use std::fmt;
use std::path::{Path, PathBuf};

/// Why a set of rules was refused. Its message gives the file, the line and the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    kind: ConfigErrorKind,
    cause: String,
    /// Where in the text, in bytes.
    offset: Option<usize>,
    line: Option<usize>,
    file: Option<PathBuf>,
}

/// The kinds of [`ConfigError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ConfigErrorKind {
    /// The file cannot be read.
    Unreadable,
    /// The text is over 16 MiB.
    TooLarge,
    /// The text is not TOML, repeats a name, or has a field that is unknown, missing or mistyped.
    Syntax,
    /// A limit, a name, a path, a method or a network is not valid.
    BadValue,
    /// A rule, a tier, a key or a route is given twice.
    Duplicate,
    /// A name refers to no rule or tier.
    Dangling,
    /// The parts are valid but do not fit together, or would limit nothing.
    Inconsistent,
    /// The store cannot keep one of the rules.
    Unsupported,
}

impl ConfigError {
    pub(crate) fn new(kind: ConfigErrorKind, cause: impl fmt::Display) -> Self {
        Self { kind, cause: cause.to_string(), offset: None, line: None, file: None }
    }

    pub(super) fn at(self, offset: Option<usize>) -> Self {
        Self { offset, ..self }
    }

    /// Works out the line in the `text` that the offset counts from.
    #[cfg(feature = "config")]
    pub(super) fn in_text(self, text: &[u8]) -> Self {
        let line = |offset| 1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count();
        Self { line: self.offset.map(line), ..self }
    }

    #[cfg(feature = "config")]
    pub(super) fn in_file(self, file: &Path) -> Self {
        Self { file: Some(file.to_owned()), ..self }
    }

    /// What kind of fault it is.
    pub fn kind(&self) -> ConfigErrorKind {
        self.kind
    }

    /// The line of the fault, counted from 1, if it is in a text and has one.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// The file that was read, if any.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "{}: ", file.display())?;
        }
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        f.write_str(&self.cause)
    }
}

impl std::error::Error for ConfigError {}
