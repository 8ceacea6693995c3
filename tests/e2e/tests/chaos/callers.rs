//! One request of each kind that the run mixes. None is ever retried.

use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Bytes;
use harness::app::checksum;
use harness::http::Client;
use harness::wait::PATIENCE;
use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Get,
    Post,
    Upload,
    Http2,
    Grpc,
}

pub struct Caller {
    http1: Client,
    runtime: tokio::runtime::Runtime,
}

impl Caller {
    pub fn new() -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { http1: Client::default(), runtime }
    }

    /// `Ok` if an app got the whole body and none of the relay's headers.
    pub fn call(&self, kind: Kind, target: SocketAddr, id: &str, lasts: Duration) -> Result<(), String> {
        let url = format!("http://{target}/work?id={id}&ms={}", lasts.as_millis());
        let body = vec![b'x'; if kind == Kind::Upload { 5 << 20 } else { 512 * usize::from(kind != Kind::Get) }];
        let expected = json!({ "bytes": body.len(), "checksum": checksum(&body), "marks": {} });
        let (status, reply) = match kind {
            Kind::Get | Kind::Post | Kind::Upload => {
                let response = self.http1.send(if kind == Kind::Get { "GET" } else { "POST" }, &url, &[], &body)?;
                (response.status.to_string(), response.body)
            }
            Kind::Http2 => self.over_http2(target, Request::post(url), body)?,
            Kind::Grpc => {
                let request = Request::post(format!("http://{target}/echo.Echo/Say"))
                    .header("content-type", "application/grpc")
                    .header("te", "trailers")
                    .header("x-id", id);
                let message = b"\0\0\0\0\x02hi".to_vec();
                let (status, reply) = self.over_http2(target, request, message.clone())?;
                return if status == "200, gRPC 0" && reply == message { Ok(()) } else { Err(status) };
            }
        };
        let is_whole =
            status == "200" && serde_json::from_slice::<Value>(&reply).is_ok_and(|report| report == expected);
        if is_whole { Ok(()) } else { Err(format!("{status} {:.200}", String::from_utf8_lossy(&reply))) }
    }

    fn over_http2(
        &self,
        target: SocketAddr,
        request: hyper::http::request::Builder,
        body: Vec<u8>,
    ) -> Result<(String, Vec<u8>), String> {
        let exchange = async {
            let socket = TokioIo::new(tokio::net::TcpStream::connect(target).await?);
            let (mut sender, connection) = hyper::client::conn::http2::handshake(TokioExecutor::new(), socket).await?;
            tokio::spawn(connection);
            let (head, body) = sender.send_request(request.body(Full::<Bytes>::from(body))?).await?.into_parts();
            let body = body.collect().await?;
            let ending = body.trailers().unwrap_or(&head.headers);
            let grpc = ending.get("grpc-status").map(|code| format!(", gRPC {}", code.to_str().unwrap()));
            let status = format!("{}{}", head.status.as_u16(), grpc.unwrap_or_default());
            Ok::<_, Box<dyn std::error::Error>>((status, body.to_bytes().into()))
        };
        let result = self.runtime.block_on(async { tokio::time::timeout(PATIENCE, exchange).await });
        result.map_err(|_| "timed out".to_owned())?.map_err(|error| error.to_string())
    }
}
