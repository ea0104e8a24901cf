rest: true
graphqlSchema:
  files: schema.graphql
jsResource:
  files: resources.js
