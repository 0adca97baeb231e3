//! A plugin's first line: `1|1|unix|PATH|grpc|`.

use tidewright_sdk::{Error, Result};

/// The address to dial, as a URI.
pub fn parse(line: &str) -> Result<String> {
    let fault = |why: &str| {
        let shown: String = line.trim().chars().take(120).collect();
        Err(Error::failed(format!(
            "its first line, {shown:?}, {why}; it must print 1|1|unix|SOCKET|grpc| before anything else"
        )))
    };
    let fields: Vec<&str> = line.trim().split('|').collect();
    let [core, app, network, address, rest @ ..] = fields.as_slice() else { return fault("is not a handshake") };
    if core.parse() != Ok(1) || app.parse() != Ok(1) {
        return fault("names a protocol version other than 1");
    } else if rest.first() != Some(&"grpc") {
        return fault("does not offer grpc");
    } else if rest.get(1).is_some_and(|certificate| certificate.len() > 50) {
        return fault("asks for TLS");
    }
    match *network {
        _ if address.is_empty() => fault("has no address"),
        "unix" => Ok(format!("unix:{address}")),
        "tcp" if address.starts_with(':') => Ok(format!("http://127.0.0.1{address}")),
        "tcp" => Ok(format!("http://{address}")),
        _ => fault("names a network other than unix or tcp"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::parse;

    #[test]
    fn reads_what_go_plugin_reads() {
        assert_eq!(parse("1|1|unix|/tmp/plugin1|grpc|\r\n"), Ok("unix:/tmp/plugin1".into()));
        assert_eq!(parse("1|1|tcp|:1234|grpc"), Ok("http://127.0.0.1:1234".into()));
        for (line, cause) in [
            ("hello", "not a handshake"),
            ("1|2|unix|/s|grpc", "version"),
            ("1|1|unix|/s", "grpc"),
            ("1|1|udp|a|grpc", "network"),
        ] {
            assert!(parse(line).unwrap_err().to_string().contains(cause), "{line}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]
        #[test]
        fn any_line_gives_a_dialable_scheme_or_a_short_error(line in "((1|2|unix|tcp|grpc|\\PC{0,80})\\|){0,7}") {
            match parse(&line) {
                Ok(uri) => prop_assert!(uri.starts_with("unix:") || uri.starts_with("http://")),
                Err(error) => prop_assert!(error.to_string().len() < 1500),
            }
        }
    }
}
