//! Which configured values must never be shown.

use tidewright_sdk::{Keys, log::hide};

pub fn names_a_secret(text: &str) -> bool {
    let text = text.to_lowercase();
    [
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
    ]
    .iter()
    .any(|word| text.contains(word))
}

/// Keeps a value out of logs, decisions and replies if its key sounds secret, and likewise a password in a URL.
pub fn hide_if_secret(key: &str, value: &str) {
    // A user name or a tenant is often an ordinary word, such as `prometheus`.
    let is_public = key.ends_with("_user")
        || key.ends_with("_id") && !key.contains("key")
        || key.eq_ignore_ascii_case("header_X-Scope-OrgID");
    if names_a_secret(key) && !is_public {
        hide(value.trim());
        // `user:password` and `Bearer token` are also sent in parts.
        value.split_once([':', ' ']).into_iter().for_each(|(_, rest)| hide(rest));
    }
    if let Some(password) = reqwest::Url::parse(value).ok().as_ref().and_then(|url| url.password()) {
        hide(password);
    }
}

pub fn hide_all(keys: &Keys) {
    keys.iter().for_each(|(key, value)| hide_if_secret(key, value));
}

#[test]
fn secrets_are_hidden_and_ordinary_values_are_not() {
    let keys = [
        ("basic_auth_user", "grafana"),
        ("header_Authorization", "Bearer abc123xyz"),
        ("address", "http://u:swordfish@host"),
        ("aws_region", "eu-west-1"),
    ];
    hide_all(&keys.into_iter().map(|(key, value)| (key.into(), value.into())).collect());
    assert_eq!(
        tidewright_sdk::log::scrub("grafana abc123xyz swordfish eu-west-1".into()),
        "grafana [hidden] [hidden] eu-west-1"
    );
}
