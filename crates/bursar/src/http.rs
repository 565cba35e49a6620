//! The admin port of a bookie, an autorecovery or a standalone cluster.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use bursar_http::{HttpConfig, HttpPort, HttpServer, StartError, Subject};
use bursar_runtime::Env;

use crate::exit::CannotStart;

async fn bind(config: HttpConfig) -> Result<HttpPort> {
    HttpPort::bind(config, &Env::system()).await.map_err(|error| match error {
        StartError::Listen { .. } => CannotStart(error.to_string()).into(),
        StartError::Token { .. } | StartError::Tls(_) => anyhow::anyhow!("{error}"),
    })
}

/// Comes before the rest of a start, which may take long only to fail at a taken port.
pub async fn bind_if_asked(config: &Option<HttpConfig>) -> Result<Option<HttpPort>> {
    futures::future::OptionFuture::from(config.clone().map(bind)).await.transpose()
}

/// Binds a loopback port whose guarded routes need the new token in `file`. So the host's other
/// users can do no more with the port than with the file's directory.
pub async fn bind_private(port: u16, file: &Path) -> Result<HttpPort> {
    write_token(file).with_context(|| format!("cannot write {}", file.display()))?;
    let token_file = Some(file.to_owned());
    bind(HttpConfig { port, token_file, trusts_loopback: false, ..HttpConfig::default() }).await
}

fn write_token(path: &Path) -> io::Result<()> {
    let mut token = [0; 32];
    getrandom::fill(&mut token).map_err(io::Error::other)?;
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    writeln!(file, "{}", hex::encode(token))
}

pub fn serve(port: HttpPort, subject: Subject) -> HttpServer {
    tracing::info!("serving {}", port.url());
    port.serve(subject)
}
