use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

#[test]
fn the_example_echoes_until_its_input_is_closed() {
    let path = std::env::current_exe().unwrap().with_file_name("../examples/raw_echo");
    let started = Command::new(path).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut example = started.expect("`cargo test` without a target builds the examples");
    let mut lines = BufReader::new(example.stdout.take().unwrap()).lines().map(Result::unwrap);
    let greeting = lines.next().unwrap();

    let mut client = TcpStream::connect(greeting.split([' ', ';']).nth(2).unwrap()).unwrap();
    let mut answer = [0; 5];
    client.write_all(b"hello").unwrap();
    client.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"hello");

    // Waiting closes its input.
    assert!(example.wait().unwrap().success());
    assert_eq!(lines.next().unwrap(), "1 of 1 loops finished");
    assert_eq!(client.read(&mut answer).unwrap(), 0);
}
