"""One module per source of logged episodes. `dtjax.io.load` picks among them."""
