//! Which authenticated clients a bookie serves.

use std::sync::Arc;

use bursar_transport::auth::AuthError;
use regex_lite::Regex;

use crate::Error;

#[derive(Clone, Debug)]
pub(crate) struct AllowedIds(Arc<Regex>);

impl AllowedIds {
    pub(crate) fn new(pattern: &str) -> Result<Self, Error> {
        // Alone first, or a stray parenthesis would escape the anchors.
        let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!(r"\A(?:{pattern})\z")));
        whole.map(|whole| Self(Arc::new(whole))).map_err(|error| {
            Error(format!("cannot use saslJaasClientAllowedIds={pattern} as a pattern: {error}"))
        })
    }

    /// Judges a client that has proved to be `id`, and asks to act as `acting_as`.
    pub(crate) fn admit(&self, id: &str, acting_as: Option<&str>) -> Result<(), AuthError> {
        if acting_as.is_some_and(|other| other != id) {
            Err(AuthError::Refused(format!("{id:?} may not act as somebody else")))
        } else if !self.0.is_match(id) {
            let reason = format!("{id:?} is not allowed by the bookie's saslJaasClientAllowedIds");
            Err(AuthError::Refused(reason))
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_whole_id_must_match() {
        let allowed = AllowedIds::new("app|app@EXAMPLE.COM").unwrap();
        for id in ["app", "app@EXAMPLE.COM"] {
            assert_eq!(allowed.admit(id, Some(id)), Ok(()));
        }
        for id in ["apple", "my-app", "app@EXAMPLE.COM.ORG", "app\n", ""] {
            assert!(allowed.admit(id, None).is_err(), "{id:?}");
        }
    }

    #[test]
    fn nobody_acts_as_another() {
        let error = AllowedIds::new(".*").unwrap().admit("app", Some("admin")).unwrap_err();
        assert_eq!(error.to_string(), "\"app\" may not act as somebody else");
    }

    #[test]
    fn a_pattern_that_cannot_be_honoured_is_refused() {
        for pattern in ["app)|(x", "*", "(?!guest).*"] {
            let error = AllowedIds::new(pattern).unwrap_err().to_string();
            assert!(error.contains(pattern) && !error.contains('\n'), "{error}");
        }
    }
}
