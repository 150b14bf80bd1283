//! The name of a lease or a view.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MAX_LENGTH: usize = 63;

/// Lower-case letters, digits and inner dashes: safe as a file's name, a CDI device's and a label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl Name {
    /// A name that nobody can guess.
    pub fn random() -> std::io::Result<Self> {
        let mut bytes = [0; 8];
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
        Ok(Self(format!("{:016x}", u64::from_ne_bytes(bytes))))
    }

    /// The name's text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        let is_name = (1..=MAX_LENGTH).contains(&text.len())
            && text.bytes().all(is_plain)
            && text.trim_matches('-') == text;
        if is_name {
            return Ok(Self(text));
        }
        Err(format!(
            "{text:.80?} is not a name: use up to {MAX_LENGTH} lower-case letters, digits and inner dashes"
        ))
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[test]
fn a_name_cannot_be_a_path_or_an_option() {
    for bad in ["", "..", "a/b", "-a", "a-", "A", "a\nb", "a:b", &"a".repeat(64)] {
        assert!(bad.parse::<Name>().is_err(), "{bad:?}");
    }
    assert_eq!("job-7".parse::<Name>().unwrap().as_str(), "job-7");
    assert!(Name::random().unwrap().as_str().parse::<Name>().is_ok());
}
