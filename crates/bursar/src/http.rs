//! The admin port of a bookie, an autorecovery or a standalone cluster.

use anyhow::Result;
use bursar_http::{HttpConfig, HttpPort, HttpServer, StartError, Subject};
use bursar_runtime::Env;

use crate::exit::CannotStart;

pub async fn bind(config: HttpConfig) -> Result<HttpPort> {
    HttpPort::bind(config, &Env::system()).await.map_err(|error| match error {
        StartError::Listen { .. } => CannotStart(error.to_string()).into(),
        StartError::Token { .. } | StartError::Tls(_) => anyhow::anyhow!("{error}"),
    })
}

/// Comes before the rest of a start, which may take long only to fail at a taken port.
pub async fn bind_if_asked(config: &Option<HttpConfig>) -> Result<Option<HttpPort>> {
    futures::future::OptionFuture::from(config.clone().map(bind)).await.transpose()
}

pub fn serve(port: HttpPort, subject: Subject) -> HttpServer {
    tracing::info!("serving {}", port.url());
    port.serve(subject)
}
