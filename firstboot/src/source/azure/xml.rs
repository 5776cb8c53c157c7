//! Reads single values from Azure's XML documents.

use anyhow::Result;
use xmlparser::{ElementEnd, Token, Tokenizer};

use crate::source::http::broken;

/// Returns the text of the first element with this name, in any namespace. Entities stay as they are.
pub fn text_of<'a>(document: &'a str, element: &str) -> Result<Option<&'a str>> {
    let mut is_inside = false;
    for token in Tokenizer::from(document) {
        // The parser's message could quote a secret.
        match token.map_err(|error| broken(format!("Azure's XML is damaged at {}", error.pos())))? {
            Token::ElementStart { local, .. } => is_inside = local == element,
            Token::Text { text } if is_inside => return Ok(Some(text.as_str().trim())),
            Token::ElementEnd { end: ElementEnd::Close(..) | ElementEnd::Empty, .. } => is_inside = false,
            _ => {}
        }
    }
    Ok(None)
}

pub fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn an_element_is_found_under_any_prefix_and_an_empty_one_has_no_text() {
        let document =
            "\u{feff}<?xml version=\"1.0\"?>\r\n<a><e/>\n<f></f>\n<ns1:b c=\"d\">\r\n one </ns1:b><b>two</b></a>";
        assert_eq!(["b", "e", "f", "g"].map(|name| text_of(document, name).unwrap()), [Some("one"), None, None, None]);
        assert!(text_of("<a><b secret", "c").is_err_and(|error| !error.to_string().contains("secret")));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_text_adds_an_element_or_a_panic(text in "(</?[ab]>|[<>&!?\\]é\0 x]){0,12}") {
            text_of(&text, "b").ok();
            let document = format!("<a>{}</a>", escaped(&text));
            prop_assert_eq!(text_of(&document, "b").unwrap(), None);
        }
    }
}
