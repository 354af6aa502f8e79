"""Scripts that make the weights which offhook ships."""
