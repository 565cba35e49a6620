//! One of a cluster's bookies, through its lives.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use bursar_bookie::{Bookie, BookieConfig};
use bursar_metadata::{BookieId, ConnectOptions, Metadata};
use bursar_runtime::Env;
use bursar_store::SystemDisk;
use tokio::net::TcpSocket;
use tokio::time::timeout;

use crate::Error;

const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Member {
    pub id: BookieId,
    /// Its port is the one that the bookie got when it first started.
    pub config: BookieConfig,
    pub life: Life,
}

#[derive(Default)]
pub(crate) enum Life {
    #[default]
    Absent,
    Running(Box<Bookie>, Metadata),
    /// Holds the port, refusing connections. If another cluster's bookie took it, this cluster's
    /// clients would write there.
    Killed(TcpSocket),
}

impl Life {
    /// Starts a bookie that is not running, and returns once it is registered.
    pub async fn start(self, config: BookieConfig, uri: String) -> Result<Self, Error> {
        let _reservation = match self {
            // Only Linux lets the bookie bind the port while it is still held.
            Self::Killed(socket) if cfg!(target_os = "linux") => Some(socket),
            other => {
                drop(other);
                None
            }
        };
        let env = Env::system();
        let metadata = Metadata::connect(&uri, ConnectOptions::default(), &env).await?;
        match Bookie::start(config, metadata.clone(), env, Arc::new(SystemDisk)).await {
            Ok(bookie) if timeout(REGISTRATION_TIMEOUT, bookie.registered()).await.is_ok() => {
                Ok(Self::Running(Box::new(bookie), metadata))
            }
            Ok(bookie) => {
                let id = bookie.id().clone();
                bookie.stop().await;
                Err(Error::NotRegistered(id))
            }
            Err(error) => {
                metadata.close().await;
                Err(error.into())
            }
        }
    }

    pub async fn kill(self) -> Self {
        let Self::Running(bookie, metadata) = self else { return self };
        let port = bookie.port();
        bookie.kill().await;
        let reservation = TcpSocket::new_v4().and_then(|socket| {
            socket.set_reuseaddr(true)?;
            socket.bind((Ipv4Addr::LOCALHOST, port).into()).map(|()| socket)
        });
        metadata.close().await;
        reservation.map_or(Self::Absent, Self::Killed)
    }

    pub async fn stop(self) {
        if let Self::Running(bookie, _) = self {
            bookie.stop().await;
        }
    }

    pub fn bookie(&self) -> Option<&Bookie> {
        if let Self::Running(bookie, _) = self { Some(bookie) } else { None }
    }
}
