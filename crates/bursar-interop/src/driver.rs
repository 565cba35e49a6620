//! The JVM that runs interop/driver, and the calls into it.

use std::fmt::{self, Debug};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::TcpStream;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};
use std::vec;

use parking_lot::Mutex;
use tempfile::TempDir;

use crate::port::Port;
use crate::process::{Log, Process};
use crate::{jvm, sandbox};

struct Driver {
    _process: Process,
    log: Log,
    port: Port,
    _directory: TempDir,
}

static DRIVER: LazyLock<Arc<Driver>> = LazyLock::new(|| Driver::start(jvm::QUICK_START));

impl Driver {
    fn start(jvm_flags: &[&str]) -> Arc<Self> {
        let (directory, port) = (sandbox::directory(), Port::reserve());
        let log = Log::new("the Java client", directory.path());
        let mut command = jvm::java(jvm_flags, directory.path(), "bursar.interop.Driver");
        let mut process = Process::spawn(command.arg(port.address.port().to_string()), &log);
        process.wait_until("the Java driver listens", || port.connect().is_ok());
        Arc::new(Self { _process: process, log, port, _directory: directory })
    }
}

/// The simple class name of the `BKException` that a call threw, or any other exception in full.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JavaError(pub String);

/// A command and its arguments.
pub(crate) struct Call(Vec<Vec<u8>>);

impl Call {
    pub(crate) fn new(command: &str) -> Self {
        Self(vec![command.into()])
    }

    pub(crate) fn text(self, argument: impl fmt::Display) -> Self {
        self.bytes(argument.to_string())
    }

    pub(crate) fn bytes(mut self, argument: impl Into<Vec<u8>>) -> Self {
        self.0.push(argument.into());
        self
    }

    fn write(&self, stream: &TcpStream) -> io::Result<()> {
        let mut out = BufWriter::new(stream);
        out.write_all(&(self.0.len() as u32).to_be_bytes())?;
        for field in &self.0 {
            out.write_all(&(field.len() as u32).to_be_bytes())?;
            out.write_all(field)?;
        }
        out.flush()
    }
}

/// What a call returned.
pub(crate) struct Results(vec::IntoIter<Vec<u8>>);

impl Results {
    pub(crate) fn optional<T: FromStr<Err: Debug>>(&mut self) -> Option<T> {
        let field = self.0.next()?;
        Some(String::from_utf8_lossy(&field).parse().expect("a result of the agreed type"))
    }

    pub(crate) fn take<T: FromStr<Err: Debug>>(&mut self) -> T {
        self.optional().expect("one more result")
    }

    pub(crate) fn rest(self) -> Vec<Vec<u8>> {
        self.0.collect()
    }

    fn read(stream: &TcpStream) -> io::Result<Self> {
        fn read_len(input: &mut impl Read) -> io::Result<usize> {
            let mut bytes = [0; 4];
            input.read_exact(&mut bytes)?;
            Ok(u32::from_be_bytes(bytes) as usize)
        }
        let mut input = BufReader::new(stream);
        let mut fields = Vec::new();
        for _ in 0..read_len(&mut input)? {
            let mut field = vec![0; read_len(&mut input)?];
            input.read_exact(&mut field)?;
            fields.push(field);
        }
        Ok(Self(fields.into_iter()))
    }
}

/// A connection to a driver, which it keeps running.
pub(crate) struct Connection {
    stream: Mutex<TcpStream>,
    _log: Log,
    driver: Arc<Driver>,
}

impl Connection {
    /// To the driver that is started on first use, and shared from then on.
    pub(crate) fn open() -> Self {
        Self::to(DRIVER.clone())
    }

    pub(crate) fn to_new_driver(jvm_flags: &[&str]) -> Self {
        Self::to(Driver::start(jvm_flags))
    }

    pub(crate) fn to_same_driver(&self) -> Self {
        Self::to(self.driver.clone())
    }

    fn to(driver: Arc<Driver>) -> Self {
        let stream = driver.port.connect().expect("the Java driver accepts");
        Self { stream: Mutex::new(stream), _log: driver.log.clone(), driver }
    }

    pub(crate) fn call(&self, call: Call) -> Result<Results, JavaError> {
        let stream = self.stream.lock();
        call.write(&stream).expect("the Java driver takes the call");
        let mut results = Results::read(&stream).expect("the Java driver answers");
        match results.take::<String>().as_str() {
            "ok" => Ok(results),
            _ => Err(JavaError(results.take())),
        }
    }
}
