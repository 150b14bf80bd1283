//! A driver's version.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A driver's version, such as `550.163.01`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version {
    numbers: Vec<u32>,
    /// The version as NVIDIA writes it, with its leading zeros.
    text: String,
}

impl Version {
    /// The version's first number. Layouts seldom change within a branch.
    pub fn branch(&self) -> u32 {
        self.numbers[0]
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |part: &str| part.parse().ok().filter(|_| !part.starts_with('+'));
        let numbers: Option<Vec<u32>> = text.split('.').map(number).collect();
        numbers
            .filter(|numbers| (2..=3).contains(&numbers.len()))
            .map(|numbers| Self { numbers, text: text.to_owned() })
            .ok_or_else(|| format!("{text:?} is not a driver version such as 550.163.01"))
    }
}

impl TryFrom<String> for Version {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.text
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
