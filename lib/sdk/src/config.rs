//! Typed access to the string maps that configure plugins. An empty value counts as unset.

use std::time::Duration;

use crate::{Error, Keys, Result, duration};

/// It has no `Debug`, because it holds secrets.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Config(pub Keys);

impl<const N: usize> From<[(&str, &str); N]> for Config {
    fn from(pairs: [(&str, &str); N]) -> Self {
        Self(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

impl Config {
    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn required(&self, key: &str) -> Result<&str> {
        self.text(key).ok_or_else(|| Self::missing(key))
    }

    pub fn missing(key: &str) -> Error {
        Error::failed(format!("`{key}` is required; add it"))
    }

    pub fn int(&self, key: &str) -> Result<Option<i64>> {
        self.read(key, |text| text.parse().map_err(|_| "write a whole number".into()))
    }

    pub fn count(&self, key: &str) -> Result<Option<u32>> {
        self.read(key, |text| text.parse().map_err(|_| "write a whole number, 0 or more".into()))
    }

    /// Infinity is a number here; NaN is not.
    pub fn float(&self, key: &str) -> Result<Option<f64>> {
        self.read(key, |text| text.parse().ok().filter(|number: &f64| !number.is_nan()).ok_or("write a number".into()))
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.read(key, |text| Self::parse_flag(text).ok_or("write true or false".into()))
    }

    pub fn duration(&self, key: &str) -> Result<Option<Duration>> {
        self.read(key, |text| duration::parse(text).map_err(|error| error.to_string()))
    }

    /// The value that goes with the key's word. The first choice is the default.
    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<T> {
        let words = || choices.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", ");
        let find = |text: &str| {
            choices.iter().find(|(word, _)| *word == text).ok_or_else(|| format!("write one of {}", words()))
        };
        self.read(key, find)?.or(choices.first()).map(|(_, value)| *value).ok_or_else(|| Self::missing(key))
    }

    /// These keys, with those of `stronger` laid over them.
    pub fn overlaid_by(&self, stronger: &Self) -> Self {
        let set = stronger.0.iter().filter(|(_, value)| !value.is_empty());
        Self(self.0.iter().chain(set).map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    /// The spellings that Go accepts.
    pub fn parse_flag(text: &str) -> Option<bool> {
        match text {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
            _ => None,
        }
    }

    fn read<T>(&self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>> {
        self.text(key)
            .map(|text| parse(text).map_err(|fix| Error::failed(format!("`{key}` is {text:?}; {fix}"))))
            .transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_is_unset_and_a_bad_value_names_its_key() {
        let config = Config::from([("empty", ""), ("n", "1.5"), ("nan", "NaN")]);
        assert_eq!(config.int("empty"), Ok(None));
        assert_eq!(config.float("n"), Ok(Some(1.5)));
        assert_eq!(config.int("n"), Err(Error::failed("`n` is \"1.5\"; write a whole number")));
        assert!(config.float("nan").is_err());
        assert_eq!(config.choice("empty", &[("a", 1), ("b", 2)]), Ok(1));
        assert_eq!(config.choice("n", &[("a", 1), ("b", 2)]), Err(Error::failed("`n` is \"1.5\"; write one of a, b")));
    }
}
