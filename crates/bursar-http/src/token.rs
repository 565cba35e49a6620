//! The bearer token. Its file is read for each request that offers one, so a new token needs no
//! restart and a withdrawn one stops working at once.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use bursar_runtime::Env;
use subtle::ConstantTimeEq;

use crate::StartError;

const MIN_CHARACTERS: usize = 16;
const MAX_FILE_BYTES: usize = 4096;

pub(crate) struct Token(String);

impl Token {
    pub async fn read(path: &Path, env: &Env) -> Result<Self, StartError> {
        let path = path.to_owned();
        let read = async move {
            let mut bytes = Vec::new();
            File::open(&path)
                .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
                .map_err(|error| format!("cannot be read: {error}"))
                .and_then(|_| Self::parse(&bytes))
                .map_err(|problem| StartError::Token { path, problem })
        };
        env.run_blocking(read).await
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        // A byte order mark overrides the encoding.
        let text = encoding_rs::UTF_8.decode(bytes).0;
        let token = text.trim();
        let problem = if bytes.len() > MAX_FILE_BYTES {
            "is over 4 KiB"
        } else if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            "must hold one word of printable ASCII"
        } else if token.len() < MIN_CHARACTERS {
            "must hold at least 16 characters"
        } else {
            return Ok(Self(token.to_owned()));
        };
        Err(format!("{problem}; make one with `openssl rand -hex 32`"))
    }

    pub fn matches(&self, offered: &str) -> bool {
        self.0.as_bytes().ct_eq(offered.as_bytes()).into()
    }
}
