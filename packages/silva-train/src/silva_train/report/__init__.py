"""Looking inside a trained model: the plots, and the page that shows them."""
