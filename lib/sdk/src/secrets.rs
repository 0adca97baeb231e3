//! The secrets that were given to another program, to take out of what that program says.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::Keys;

const SECRET_WORDS: [&str; 11] = [
    "token",
    "secret",
    "passw",
    "auth",
    "credential",
    "api_key",
    "apikey",
    "app_key",
    "access_key",
    "private_key",
    "header_",
];
/// A shorter one would match ordinary words.
const SHORTEST: usize = 6;

/// It has no `Debug`.
#[derive(Clone, Default)]
pub struct Secrets(BTreeSet<String>);

impl Secrets {
    pub fn of(keys: &Keys) -> Self {
        let mut secrets = Self::default();
        secrets.learn(keys);
        secrets
    }

    pub fn one(secret: &str) -> Self {
        let mut secrets = Self::default();
        secrets.add(secret);
        secrets
    }

    pub fn sounds_secret(text: &str) -> bool {
        let text = text.to_lowercase();
        SECRET_WORDS.iter().any(|word| text.contains(word))
    }

    /// Adds the values whose keys sound secret and the passwords in URLs, in each form that they are sent in.
    pub fn learn(&mut self, keys: &Keys) {
        for (key, value) in keys {
            let value = value.trim();
            if Self::sounds_secret(key) && !is_public(key) {
                self.add(value);
                // `user:password` and `Bearer token` are also sent in parts.
                value.split_once([':', ' ']).into_iter().for_each(|(_, rest)| self.add(rest));
                if value.contains(':') {
                    self.add_basic(value);
                }
            }
            let user_for = |stem| keys.get(&format!("{stem}user")).or(keys.get(&format!("{stem}username")));
            if let Some(user) = key.strip_suffix("password").and_then(user_for) {
                self.add_basic(&format!("{user}:{value}"));
            } else if key.ends_with("password") {
                self.add_basic(&format!(":{value}"));
            }
            if let Some((user, password)) = login_of(value) {
                self.add(password);
                self.add(&unescaped(password));
                self.add_basic(&format!("{}:{}", unescaped(user), unescaped(password)));
            }
        }
    }

    pub fn add(&mut self, secret: &str) {
        if secret.len() >= SHORTEST {
            self.0.insert(secret.into());
        }
    }

    fn add_basic(&mut self, pair: &str) {
        self.add(&BASE64_STANDARD.encode(pair));
    }

    /// The text with `[hidden]` in place of each.
    pub fn hide(&self, text: &str) -> String {
        // In reverse order, a secret comes before those that are its prefix.
        self.0.iter().rev().fold(text.into(), |text, secret| text.replace(secret, "[hidden]"))
    }
}

/// A user name or a tenant is often an ordinary word, such as `prometheus`.
fn is_public(key: &str) -> bool {
    let is_an_id = key.ends_with("_id") && !key.contains("key");
    key.ends_with("_user") || is_an_id || key.eq_ignore_ascii_case("header_X-Scope-OrgID")
}

/// The user and the password of a URL.
fn login_of(url: &str) -> Option<(&str, &str)> {
    let (_, rest) = url.split_once("://")?;
    let (login, _) = rest.split('/').next()?.rsplit_once('@')?;
    login.split_once(':')
}

fn unescaped(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into()
}

#[test]
fn secrets_are_hidden_as_they_are_sent_and_ordinary_values_are_not() {
    let config = crate::Config::from([
        ("basic_auth_user", "grafana"),
        ("basic_auth_password", "pw"),
        ("nomad_http-auth", "proxy:letmein"),
        ("header_Authorization", "Bearer abc123xyz"),
        ("address", "http://u:sword%20fish@host"),
        ("aws_region", "eu-west-1"),
    ]);
    let secrets = Secrets::of(&config.0);
    let basic = ["grafana:pw", "proxy:letmein", "u:sword fish"].map(|pair| BASE64_STANDARD.encode(pair));
    for secret in basic.iter().map(String::as_str).chain(["letmein", "abc123xyz", "sword%20fish", "sword fish"]) {
        assert_eq!(secrets.hide(&format!("got {secret}.")), "got [hidden].");
    }
    assert_eq!(secrets.hide("grafana eu-west-1"), "grafana eu-west-1");
}
