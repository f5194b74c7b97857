"""One module per source of logged episodes. `dtjax.readers.load` picks among them."""
