//! A loopback proxy in front of ZooKeeper that reads its frames, to lose the ones it is told to.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use bursar_runtime::{Env, Task, Watched};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// ZooKeeper's operation codes.
pub const DELETE: i32 = 2;
pub const SET_DATA: i32 = 5;
pub const MULTI: i32 = 14;
const PING: i32 = 11;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mode {
    #[default]
    Forward,
    /// Cuts every connection, old and new.
    Cut,
    /// Keeps connections open, and passes nothing on.
    Silent,
}

#[derive(Default)]
pub struct State {
    pub mode: Mode,
    /// The next request of this kind reaches the server. Its reply cuts the connection instead
    /// of reaching the client.
    pub lose_reply_to: Option<i32>,
    /// How many requests of that kind are let through first.
    pub spared: usize,
    pub replies_lost: usize,
    /// The kinds of request passed on, without pings.
    pub requests: Vec<i32>,
    pub connections: usize,
    doomed_xid: Option<i32>,
}

pub struct Proxy {
    pub state: Arc<Watched<State>>,
    address: SocketAddr,
    _task: Task,
}

impl Proxy {
    pub async fn start(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let state = Arc::new(Watched::new(State::default()));
        let shared = Arc::clone(&state);
        let task = Env::system().spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let state = Arc::clone(&shared);
                state.update(|state| state.connections += 1);
                connections.spawn(async move {
                    let _ = relay(client, server, &state).await;
                    state.update(|state| state.connections -= 1);
                });
            }
        });
        Self { state, address, _task: task }
    }

    pub fn uri(&self, root: &str) -> String {
        format!("zk://{}{root}", self.address)
    }

    pub fn set_mode(&self, mode: Mode) {
        self.state.update(|state| state.mode = mode);
    }

    pub async fn until(&self, condition: impl Fn(&State) -> bool) {
        self.state.wait_for(|state| condition(state).then_some(())).await;
    }
}

async fn relay(
    mut client: TcpStream,
    server: SocketAddr,
    state: &Watched<State>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let forwarding = || state.read(|state| state.mode == Mode::Forward);

    // The first frame each way is the handshake. Later ones start with their xid.
    let requests = async {
        for index in 0_u64.. {
            let frame = read_frame(&mut from_client).await?;
            if forwarding() {
                if index > 0 && word(&frame, 2) != PING {
                    state.update(|state| state.note_request(word(&frame, 1), word(&frame, 2)));
                }
                to_server.write_all(&frame).await?;
            }
        }
        Ok(())
    };
    let replies = async {
        for index in 0_u64.. {
            let frame = read_frame(&mut from_server).await?;
            if index > 0 && state.update(|state| state.loses_reply(word(&frame, 1))) {
                break;
            }
            if forwarding() {
                to_client.write_all(&frame).await?;
            }
        }
        Ok(())
    };
    tokio::select! {
        biased;
        () = state.wait_for(|state| (state.mode == Mode::Cut).then_some(())) => Ok(()),
        ended = requests => ended,
        ended = replies => ended,
    }
}

impl State {
    fn note_request(&mut self, xid: i32, kind: i32) {
        self.requests.push(kind);
        if self.lose_reply_to == Some(kind) {
            match self.spared.checked_sub(1) {
                Some(left) => self.spared = left,
                None => (self.lose_reply_to, self.doomed_xid) = (None, Some(xid)),
            }
        }
    }

    fn loses_reply(&mut self, xid: i32) -> bool {
        let lost = self.doomed_xid.take_if(|doomed| *doomed == xid).is_some();
        self.replies_lost += usize::from(lost);
        lost
    }
}

/// A frame, with its length in front.
async fn read_frame(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = socket.read_u32().await?;
    let mut frame = length.to_be_bytes().to_vec();
    frame.resize(4 + length as usize, 0);
    socket.read_exact(&mut frame[4..]).await?;
    Ok(frame)
}

fn word(frame: &[u8], index: usize) -> i32 {
    i32::from_be_bytes(frame.as_chunks().0[index])
}
