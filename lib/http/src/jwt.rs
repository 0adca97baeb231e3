//! Signed JSON Web Tokens, as some servers take in place of a password.

use aws_lc_rs::{hmac, rand::SystemRandom, signature};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use rustls::pki_types::{PrivatePkcs8KeyDer, pem::PemObject};
use tidewright_sdk::{Error, Result};

fn unsigned(algorithm: &str, claims: &str) -> String {
    let header = format!(r#"{{"alg":"{algorithm}","typ":"JWT"}}"#);
    [header.as_str(), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".")
}

/// `claims` is JSON.
pub fn with_secret(claims: &str, secret: &str) -> String {
    let text = unsigned("HS256", claims);
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), text.as_bytes());
    format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(tag))
}

pub fn with_rsa_key(claims: &str, pem: &str) -> Result<String> {
    let key = PrivatePkcs8KeyDer::from_pem_slice(pem.as_bytes()).ok();
    let key = key.and_then(|key| signature::RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok());
    let key = key.ok_or_else(|| Error::failed("the private key is not an RSA key in PKCS#8 PEM"))?;
    let text = unsigned("RS256", claims);
    let mut tag = vec![0; key.public_modulus_len()];
    key.sign(&signature::RSA_PKCS1_SHA256, &SystemRandom::new(), text.as_bytes(), &mut tag)?;
    Ok(format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(tag)))
}
