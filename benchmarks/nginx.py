"""An nginx of our own on loopback, which answers with the headers that SageMaker sends."""

import shutil
import subprocess
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import trustme

from benchmarks.rig import SERVER_CORE, endpoint_settings, free_port, on_core, wait_for_port

_CONFIG = """
load_module /usr/lib/nginx/modules/ngx_http_echo_module.so;
daemon off;
master_process off;
pid nginx.pid;
worker_rlimit_nofile 19000;
events {{ worker_connections 18000; }}
http {{
    access_log off;
    keepalive_requests 1000000000;
    client_header_buffer_size 4k;
    client_max_body_size 8m;
    client_body_buffer_size 8m;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    map $http_x_amzn_sagemaker_session_id $new_session {{
        NEW_SESSION "$connection-$connection_requests; Expires=2100-01-01T00:00:00Z";
    }}
    map $status $error_type {{
        400 "ThrottlingException:http://internal.amazon.com/coral/com.amazon.coral.availability/";
    }}
    server {{
        listen 127.0.0.1:{http} backlog=4096;
        listen 127.0.0.1:{https} ssl backlog=4096;
        ssl_certificate server.pem;
        ssl_certificate_key server.pem;
        ssl_protocols TLSv1.3;
        ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
        location = /status {{ stub_status; }}
        default_type application/json;
        add_header x-amzn-RequestId $request_id always;
        add_header x-amzn-ErrorType $error_type always;
        add_header x-Amzn-Invoked-Production-Variant AllTraffic;
        add_header X-Amzn-SageMaker-New-Session-Id $new_session;
        location / {{ return 200 '{{"predictions": [0.5]}}'; }}
        location /endpoints/throttled/ {{ return 400 '{{"message":null}}'; }}
        # `return` answers as soon as it has the head, which for a large body is too soon.
        location /endpoints/large/ {{
            echo_read_request_body;
            echo '{{"predictions": [0.5]}}';
        }}
    }}
}}
"""


@dataclass
class Nginx:
    folder: Path
    ports: dict[str, int]
    process: psutil.Process = field(init=False)
    _counted: int = 0

    @property
    def ca_bundle(self) -> Path:
        return self.folder / "ca.pem"

    def url(self, scheme: str) -> str:
        return f"{scheme}://127.0.0.1:{self.ports[scheme]}"

    def settings(
        self, scheme: str, *, body: Path | None = None, models: int = 50
    ) -> dict[str, str]:
        trust = {"target.ca_bundle": f"'{self.ca_bundle}'"}
        return endpoint_settings(self.url(scheme), body=body, models=models) | trust

    def new_requests(self) -> int:
        """By nginx's own count, since the last call."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self.url('http')}/status") as reply:
            before, self._counted = self._counted, int(reply.read().splitlines()[2].split()[2])
        return self._counted - before - 1


@contextmanager
def serve_nginx() -> Iterator[Nginx]:
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if not program or not shutil.which("wrk"):
        raise SystemExit(
            "Install the peers: apt-get install wrk nginx-light libnginx-mod-http-echo"
        )
    with tempfile.TemporaryDirectory() as folder:
        server = Nginx(Path(folder), {"http": free_port(), "https": free_port()})
        authority = trustme.CA()
        authority.cert_pem.write_to_path(server.ca_bundle)
        certificate = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
        certificate.write_to_path(server.folder / "server.pem")
        (server.folder / "nginx.conf").write_text(_CONFIG.format(**server.ports), "utf-8")
        command = [program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        with subprocess.Popen(on_core(SERVER_CORE, command)) as process:
            try:
                server.process = psutil.Process(process.pid)
                wait_for_port(server.ports["https"])
                server.new_requests()
                yield server
            finally:
                process.terminate()
