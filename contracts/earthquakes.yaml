covenant: 1
id: earthquakes
version: 1.0.0
owner: geo-team@example.com
description: GeoJSON features of the US Geological Survey's earthquake feed.

models:
  earthquakes:
    strict: true
    fields:
      type: {type: string, required: true, allowed: [Feature]}
      id: {type: string, required: true, unique: true, pattern: '^[a-z0-9]+$'}
      properties:
        type: object
        required: true
        strict: false # the feed has more properties than are promised here
        fields:
          mag: {type: float, required: true, min: -5, max: 10}
          place: {type: string, required: true}
          time: {type: integer, required: true, min: 0, unit: epoch milliseconds}
          url: {type: string, format: uri}
          felt: {type: integer, nullable: true, min: 0}
          alert: {type: string, nullable: true, allowed: [green, yellow, orange, red]}
          status: {type: string, required: true, allowed: [automatic, reviewed, deleted]}
          tsunami: {type: integer, allowed: [0, 1]}
      geometry:
        type: object
        required: true
        fields:
          type: {type: string, required: true, allowed: [Point]}
          coordinates: {type: array, required: true, items: {type: float}, min_items: 3, max_items: 3}
