//! Just enough of an HTTP client to see exactly what a server sends.

use std::io::{self, Read, Write};

use serde_json::Value;

use crate::port::Port;
use crate::{Bookie, wait_until};

/// A whole reply.
#[derive(Debug)]
pub struct HttpReply {
    /// Its status code.
    pub status: u16,
    /// Its status line and headers.
    pub head: String,
    /// Its body.
    pub body: String,
    /// Whether a body sent in chunks lacks its end.
    pub is_cut_off: bool,
}

impl HttpReply {
    /// Reads all that a server sent before it closed the connection.
    pub fn parse(bytes: &[u8]) -> Self {
        let text = std::str::from_utf8(bytes).expect("a reply in UTF-8");
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or_else(|| panic!("no head: {text}"));
        let status = head[9..12].parse().expect("a status code");
        let mut reply = Self { status, head: head.into(), body: body.into(), is_cut_off: false };
        if reply.header("transfer-encoding") == Some("chunked") {
            (reply.body, reply.is_cut_off) = (String::new(), true);
            let mut rest = body;
            while let Some((size, after)) = rest.split_once("\r\n") {
                let size = usize::from_str_radix(size, 16).expect("a chunk's size");
                let Some((chunk, after)) = after.split_at_checked(size + 2) else { break };
                reply.body += &chunk[..size];
                (rest, reply.is_cut_off) = (after, size > 0);
            }
        }
        reply
    }

    /// Asks a server on loopback, and waits for its reply.
    pub fn fetch(port: u16, method: &str, path: &str) -> io::Result<Self> {
        let mut socket = std::net::TcpStream::connect(("127.0.0.1", port))?;
        socket.set_read_timeout(Some(crate::wait::PATIENCE))?;
        let head =
            format!("{method} {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n");
        socket.write_all(head.as_bytes())?;
        let mut bytes = Vec::new();
        socket.read_to_end(&mut bytes)?;
        Ok(Self::parse(&bytes))
    }

    /// The value of a header.
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// The body of a success.
    #[track_caller]
    pub fn text(self) -> String {
        assert!(self.status == 200 && !self.is_cut_off, "{self:?}");
        self.body
    }

    /// The body of a success, as JSON.
    #[track_caller]
    pub fn json(self) -> Value {
        let text = self.text();
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error} in {text}"))
    }
}

/// The port of a bookie's admin routes.
pub struct HttpSite(Port);

impl HttpSite {
    /// Turns them on, on loopback, from the bookie's next start.
    pub fn of(bookie: &mut Bookie) -> Self {
        let port = Port::reserve();
        bookie
            .set("httpServerEnabled", true)
            .set("httpServerHost", port.address.ip())
            .set("httpServerPort", port.address.port());
        Self(port)
    }

    /// Its number.
    pub fn port(&self) -> u16 {
        self.0.address.port()
    }

    /// Waits until the bookie says that it is ready.
    pub fn wait_until_ready(&self) {
        let probe = || HttpReply::fetch(self.port(), "GET", "/api/v1/bookie/is_ready");
        wait_until("the bookie is ready", || probe().is_ok_and(|reply| reply.status == 200));
    }

    /// Sends a request without a body.
    pub fn ask(&self, method: &str, path: &str) -> HttpReply {
        HttpReply::fetch(self.port(), method, path).expect("the bookie answers")
    }
}
