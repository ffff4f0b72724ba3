"""Files on storage elements: their URLs, the protocols, and safe ways to move them."""
