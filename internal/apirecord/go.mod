module github.com/octocoral-ml/octocoral/internal/apirecord

go 1.26.0

require (
	github.com/stretchr/testify v1.12.1
	golang.org/x/tools v0.54.0
)

require (
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/mod v0.44.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
)
