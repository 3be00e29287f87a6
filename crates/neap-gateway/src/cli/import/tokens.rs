//! The keys and claims of tokens.

use super::config::Config;
use super::output::Output;

pub(super) fn carry(config: &mut Config, output: &mut Output) {
    let is_allowed = config.is_on("client.allow_anonymous_connect_without_token");
    output.set("[auth]", "allow_anonymous", is_allowed || config.is_insecure);
    let key = "disallow_anonymous_connection_tokens";
    output.set("[auth]", key, config.is_on(&format!("client.{key}")));
    carry_keys(config, output, "client.token", "[auth]");
    if config.is_enabled("client.subscription_token") {
        // Without a key the table is invalid. Left out, it would let the other keys sign these tokens.
        output.comment("[auth.subscription]", "Subscription tokens have their own keys.");
        carry_keys(config, output, "client.subscription_token", "[auth.subscription]");
    }
}

fn carry_keys(config: &mut Config, output: &mut Output, section: &str, table: &str) {
    let mut take = |key| config.text(&format!("{section}.{key}"));
    for key in ["audience", "issuer", "user_id_claim"] {
        output.set_some(table, key, take(key));
    }
    let [secret, previous, rsa, ecdsa, jwks] = [
        "hmac_secret_key",
        "hmac_previous_secret_key",
        "rsa_public_key",
        "ecdsa_public_key",
        "jwks_public_endpoint",
    ]
    .map(take);
    // With a key server, Centrifugo uses no other key.
    if let Some(url) = jwks {
        if url.contains("{{") {
            config.refuse(&format!("{section}.jwks_public_endpoint"), "neap takes one fixed URL");
        }
        return output.set(table, "jwks_url", url);
    }
    if rsa.is_some() && ecdsa.is_some() {
        config.refuse(
            &format!("{section}.ecdsa_public_key"),
            "neap takes one public key, or a key server",
        );
    }
    output.set_some(table, "hmac_secret", secret);
    output.set_some(table, "hmac_previous_secret", previous);
    output.set_some(table, "public_key", rsa.or(ecdsa));
}
